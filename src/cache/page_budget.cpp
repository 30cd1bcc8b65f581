#include "cache/page_budget.hpp"

#include <algorithm>

#include "cache/sequence_cache.hpp"

namespace impasto {

PageBudget::PageBudget(const std::deque<PagePool>& pools) : promised_(pools.size()) {
  for (const PagePool& pool : pools) groups_.push_back({pool.group().window, pool.page_bytes()});
}

PageCounts PageBudget::pages_for(std::span<const SequenceExtent> sequences) const {
  const auto whole_pages = [](size_t positions) { return (positions + kPageSlots - 1) / kPageSlots; };
  PageCounts pages(groups_.size());
  for (size_t index = 0; index < groups_.size(); ++index) {
    const auto window = static_cast<size_t>(groups_[index].window);
    for (const SequenceExtent& sequence : sequences) {
      const size_t all = whole_pages(sequence.positions);
      // What a window holds may start anywhere in a page.
      const size_t windowed = whole_pages(window + SequenceCache::kRollback + sequence.beyond_window) + 1;
      pages[index] += window == 0 ? all : std::min(all, windowed);
    }
  }
  return pages;
}

size_t PageBudget::bytes_of(const PageCounts& pages) const {
  size_t bytes = 0;
  for (size_t index = 0; index < groups_.size(); ++index) bytes += pages[index] * groups_[index].page_bytes;
  return bytes;
}

bool PageBudget::has_room(const PageCounts& pages, const std::deque<PagePool>& pools) const {
  size_t bytes = 0;
  for (size_t index = 0; index < groups_.size(); ++index) {
    bytes += std::max(pools[index].pages(), promised_[index] + pages[index]) * groups_[index].page_bytes;
  }
  return bytes <= limit_;
}

void PageBudget::promise(const PageCounts& pages, std::deque<PagePool>& pools) {
  for (size_t index = 0; index < groups_.size(); ++index) {
    promised_[index] += pages[index];
    pools[index].expect(promised_[index]);
  }
}

void PageBudget::release(const PageCounts& pages) {
  for (size_t index = 0; index < groups_.size(); ++index) promised_[index] -= pages[index];
}

}  // namespace impasto
