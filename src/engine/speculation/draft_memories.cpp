#include "engine/speculation/draft_memories.hpp"

#include <algorithm>

namespace impasto {
namespace {

constexpr size_t kMostClosed = 4;
/// Holds a block of drafts and some text, whatever the capacity.
constexpr int kLeastEntries = 256;

}  // namespace

DraftMemories::DraftMemories(Backend& backend, std::span<const CacheGroup> groups) {
  for (const CacheGroup& group : groups) pools_.emplace_back(backend, group);
}

DraftMemory& DraftMemories::open(DraftScope scope, int most_entries) {
  closed_.remove_if([](const DraftMemory& memory) { return !memory.scope().is_open(); });
  return open_.emplace_back(pools_, std::move(scope), most_entries);
}

void DraftMemories::close(DraftMemory& memory) {
  const auto place = std::ranges::find(open_, &memory, [](DraftMemory& each) { return &each; });
  if (memory.scope().is_open() && memory.length() > 0) {
    closed_.splice(closed_.end(), open_, place);
  } else {
    open_.erase(place);
  }
  if (closed_.size() > kMostClosed) closed_.pop_front();
}

void DraftMemories::set_capacity(int entries) {
  capacity_ = entries;
  for (PagePool& pool : pools_) pool.expect(entries / kPageSlots);
}

int DraftMemories::limit_of(const DraftMemory& memory) const {
  return std::max(kLeastEntries, std::min(memory.most_entries(), capacity_ / static_cast<int>(open_.size())));
}

void DraftMemories::make_room(int entries) {
  int64_t held = entries;
  for (DraftMemory& memory : open_) {
    if (memory.length() > limit_of(memory)) memory.forget_from(0);
    held += memory.length();
  }
  for (const DraftMemory& memory : closed_) held += memory.length();
  for (; held > capacity_ && !closed_.empty(); closed_.pop_front()) held -= closed_.front().length();
}

void DraftMemories::recall(DraftMemory& memory, int end, int lookahead) const {
  if (memory.length() > 0) return;
  for (const auto* memories : {&open_, &closed_}) {
    for (const DraftMemory& other : *memories) {
      const int entries = memory.count_shared(other, end, lookahead);
      if (entries > memory.length() && entries < limit_of(memory)) memory.share(other, entries);
    }
  }
}

void DraftMemories::wipe() {
  closed_.clear();
  for (DraftMemory& memory : open_) memory.forget_from(0);
  for (PagePool& pool : pools_) pool.free_slabs();
}

size_t DraftMemories::bytes() const {
  size_t bytes = 0;
  for (const PagePool& pool : pools_) bytes += pool.pages() * pool.page_bytes();
  return bytes;
}

}  // namespace impasto
