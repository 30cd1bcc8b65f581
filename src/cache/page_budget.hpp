#pragma once

#include <atomic>
#include <deque>
#include <span>
#include <vector>

#include "cache/track.hpp"

namespace impasto {

struct PageCount {
  PageKind kind;
  size_t pages = 0;
};

/// No kind is there twice.
using PageCounts = std::vector<PageCount>;

size_t bytes_of(const PageCounts& counts);
size_t count_of(const PageCounts& counts, const PageKind& kind);

/// How far a sequence may go.
struct SequenceExtent {
  int positions = 0;
  int beyond_window = 0;  ///< The most positions that it holds at once besides a window's own.
};

/// The most pages that such sequences hold at once.
PageCounts most_pages(std::span<const Track> tracks, std::span<const SequenceExtent> sequences);

/// Promises pages to sequences before they take them, so that none runs out while the pools stay within a limit.
/// A promise costs no memory, and until it is taken up its pages may serve the prefix cache.
/// Any thread may call limit.
class PageBudget {
 public:
  size_t limit() const { return limit_; }
  void set_limit(size_t bytes) { limit_ = bytes; }
  size_t promised(const PageKind& kind) const { return count_of(promised_, kind); }
  size_t promised_bytes() const { return bytes_of(promised_); }

  /// Whether there would be room if the pools held nothing that is not promised.
  bool can_promise(const PageCounts& more) const { return promised_bytes() + bytes_of(more) <= limit_; }
  /// What a pool holds counts even if it is not promised, as no other pool can use it. Each kind must have its pool.
  bool has_room(const PageCounts& more, const std::deque<PagePool>& pools) const;
  /// How many pages one of the pools may grow to.
  size_t room_for(const PagePool& pool, const std::deque<PagePool>& pools) const;

  void promise(const PageCounts& counts);
  void release(const PageCounts& counts);

 private:
  size_t claimed_bytes(const PagePool& pool, size_t more = 0) const;
  size_t& promise_of(const PageKind& kind);

  PageCounts promised_;
  std::atomic<size_t> limit_ = 0;
};

}  // namespace impasto
