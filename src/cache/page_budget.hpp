#pragma once

#include <atomic>
#include <deque>
#include <span>
#include <vector>

#include "cache/page_pool.hpp"

namespace impasto {

/// A number of pages for each cache group.
using PageCounts = std::vector<size_t>;

/// How far a sequence may go.
struct SequenceExtent {
  int positions = 0;
  int beyond_window = 0;  ///< The most positions that it holds at once besides a window's own.
};

/// Promises pages to sequences before they take them, so that none runs out while the pools stay within a limit.
/// A promise costs no memory. Any thread may call pages_for, bytes_of and limit.
class PageBudget {
 public:
  explicit PageBudget(const std::deque<PagePool>& pools);

  PageCounts pages_for(std::span<const SequenceExtent> sequences) const;
  size_t bytes_of(const PageCounts& pages) const;

  size_t limit() const { return limit_; }
  void set_limit(size_t bytes) { limit_ = bytes; }
  size_t promised_bytes() const { return bytes_of(promised_); }

  /// What a pool holds counts even if it is not promised, as no other pool can use it.
  bool has_room(const PageCounts& pages, const std::deque<PagePool>& pools) const;
  void promise(const PageCounts& pages, std::deque<PagePool>& pools);
  void release(const PageCounts& pages);

 private:
  struct Group {
    int window;
    size_t page_bytes;
  };

  std::vector<Group> groups_;
  PageCounts promised_;
  std::atomic<size_t> limit_ = 0;
};

}  // namespace impasto
