#include "cache/sequence_cache.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace impasto {
namespace {

int first_visible(int block_start, const CacheGroup& group) {
  return group.window == 0 ? 0 : std::max(0, block_start - (group.window - 1));
}

int pages_for(int positions) { return (positions + kPageSlots - 1) / kPageSlots; }

}  // namespace

SequenceCache::SequenceCache(std::deque<PagePool>& pools) {
  for (PagePool& pool : pools) groups_.emplace_back().pool = &pool;
}

std::vector<size_t> SequenceCache::pages_held() const {
  std::vector<size_t> counts(groups_.size());
  std::ranges::transform(groups_, counts.begin(), [](const Pages& pages) { return pages.held.size(); });
  return counts;
}

void SequenceCache::share(const SequenceCache& other) {
  entries_ = other.entries_;
  groups_ = other.groups_;
  truncate(length());  // the other's scratch pages stay its own
}

int SequenceCache::reusable(int start, std::span<const Token> tokens, const Pattern& pattern, int most) const {
  const int end = start + static_cast<int>(tokens.size());
  int reused = 0;
  for (int position = start; position < std::min({end, start + most, length()}); ++position) {
    const Entry& entry = entries_[position];
    if (entry != pattern.entry(position, tokens[position - start], end)) break;
    if (entry.sees_until == position + 1) reused = position + 1 - start;
  }
  return can_truncate(start + reused) ? reused : 0;
}

bool SequenceCache::can_truncate(int length) const {
  return length == 0 || std::ranges::all_of(groups_, [&](const Pages& pages) {
           return first_visible(length, pages.pool->group()) >= pages.released * kPageSlots;
         });
}

void SequenceCache::truncate(int length) {
  if (length > this->length() || !can_truncate(length)) {
    fail(ErrorKind::internal, "a cache of {} tokens cannot continue from position {}", this->length(), length);
  }
  entries_.resize(length);
  for (Pages& pages : groups_) {
    if (length == 0) pages.released = 0;
    while (pages.released + std::ssize(pages.held) > pages_for(length)) pages.held.pop_back();
  }
}

void SequenceCache::reserve(int end) {
  for (Pages& pages : groups_) {
    if (length() % kPageSlots != 0) pages.pool->make_own(pages.held[length() / kPageSlots - pages.released]);
    while (pages.released + std::ssize(pages.held) < pages_for(end)) pages.held.push_back(pages.pool->take());
  }
}

void SequenceCache::lay_out(int start, int end, const Pattern& pattern, int first_row,
                            std::span<KvLayout> layouts) const {
  for (size_t index = 0; index < groups_.size(); ++index) {
    const Pages& pages = groups_[index];
    const CacheGroup& group = pages.pool->group();
    KvLayout& layout = layouts[index];

    const int first_page = first_visible(start, group) / kPageSlots;
    const int slot_of_zero = (static_cast<int>(layout.pages.size()) - first_page) * kPageSlots;
    for (int page = first_page; page < pages_for(end); ++page) {
      layout.pages.push_back(pages.held[page - pages.released].get());
    }
    for (int position = start; position < end; ++position) {
      layout.slots.push_back(slot_of_zero + position);
      layout.visible.push_back(
          {slot_of_zero + (group.window == 0 ? 0 : pattern.first_seen(position, group.window, start)),
           slot_of_zero + std::min(pattern.end_seen(position, group.window > 0), end)});
    }
    layout.segments.push_back({first_row, end - start});
  }
}

void SequenceCache::keep(std::span<const Token> tokens, const Pattern& pattern) {
  const int end = length() + static_cast<int>(tokens.size());
  for (const Token token : tokens) entries_.push_back(pattern.entry(length(), token, end));
}

void SequenceCache::release_old_pages() {
  for (Pages& pages : groups_) {
    const int needed =
        first_visible(std::max(0, std::min(length(), bookmark_) - kRollback), pages.pool->group()) / kPageSlots;
    for (; pages.released < needed; ++pages.released) pages.held.pop_front();
  }
}

}  // namespace impasto
