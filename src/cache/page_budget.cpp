#include "cache/page_budget.hpp"

#include <algorithm>

namespace impasto {
namespace {

size_t most_pages(const Track& track, const SequenceExtent& sequence) {
  const auto whole_pages = [](size_t positions) { return (positions + kPageSlots - 1) / kPageSlots; };
  const auto beyond = static_cast<size_t>(sequence.beyond_window);
  const size_t all = whole_pages(std::min<size_t>(sequence.positions, track.until + beyond));
  if (track.window == 0) return all;
  // What a window holds may start anywhere in a page.
  return std::min(all, whole_pages(beyond + track.window + kRollback) + 1 + whole_pages(track.sinks));
}

}  // namespace

size_t bytes_of(const PageCounts& counts) {
  size_t bytes = 0;
  for (const PageCount& count : counts) bytes += count.pages * count.kind.bytes;
  return bytes;
}

size_t count_of(const PageCounts& counts, const PageKind& kind) {
  const auto count = std::ranges::find(counts, kind, &PageCount::kind);
  return count == counts.end() ? 0 : count->pages;
}

PageCounts most_pages(std::span<const Track> tracks, std::span<const SequenceExtent> sequences) {
  PageCounts counts;
  counts.reserve(tracks.size());
  for (const Track& track : tracks) {
    counts.push_back({track.kind});
    for (const SequenceExtent& sequence : sequences) counts.back().pages += most_pages(track, sequence);
  }
  return counts;
}

size_t PageBudget::claimed_bytes(const PagePool& pool, size_t more) const {
  return std::max(pool.pages(), promised(pool.kind()) + more) * pool.page_bytes();
}

bool PageBudget::has_room(const PageCounts& more, const std::deque<PagePool>& pools) const {
  size_t bytes = 0;
  for (const PagePool& pool : pools) bytes += claimed_bytes(pool, count_of(more, pool.kind()));
  return bytes <= limit_;
}

size_t PageBudget::room_for(const PagePool& pool, const std::deque<PagePool>& pools) const {
  size_t bytes = limit_;
  for (const PagePool& other : pools) {
    if (&other != &pool) bytes -= std::min(bytes, claimed_bytes(other));
  }
  return bytes / pool.page_bytes();
}

size_t& PageBudget::promise_of(const PageKind& kind) {
  const auto count = std::ranges::find(promised_, kind, &PageCount::kind);
  return (count == promised_.end() ? promised_.emplace_back(PageCount{kind}) : *count).pages;
}

void PageBudget::promise(const PageCounts& counts) {
  for (const PageCount& count : counts) promise_of(count.kind) += count.pages;
}

void PageBudget::release(const PageCounts& counts) {
  for (const PageCount& count : counts) promise_of(count.kind) -= count.pages;
}

}  // namespace impasto
