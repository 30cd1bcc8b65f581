#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <vector>

#include "backend/backend.hpp"

namespace impasto {

/// The layers whose keys and values share pages: those of one shape and one window.
struct CacheGroup {
  int kv_heads = 0;
  int head_size = 0;
  int window = 0;  ///< How many positions a token sees, itself included. 0 is all of them.
  int layers = 0;
};

/// The pages of one cache group. It grows by slabs as sequences need it to, so nothing is reserved for a context that
/// is never used, and a page never moves.
class PagePool {
 public:
  /// Goes back to the pool, which must outlive it, once no sequence holds it.
  using Page = std::shared_ptr<void>;

  PagePool(Backend& backend, const CacheGroup& group);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;
  ~PagePool() = default;

  Page take();
  /// Replaces a page that others hold too with a copy.
  void make_own(Page& page);

  /// Keeps a new slab from taking the pool past this many pages, as long as fewer will do.
  void expect(size_t pages) { expected_ = pages; }
  /// Gives its memory back to the device, if no page is in use.
  void free_slabs();

  /// Zeroes the free pages. After a pass that overflowed they may hold NaNs, which would reach their next user.
  void scrub();

  const CacheGroup& group() const { return group_; }
  size_t page_bytes() const { return page_bytes_; }
  size_t pages() const { return pages_; }
  size_t pages_in_use() const { return pages_ - free_.size(); }

 private:
  void grow();

  Backend* backend_;
  CacheGroup group_;
  size_t page_bytes_;
  size_t pages_ = 0;
  size_t expected_ = std::numeric_limits<size_t>::max();
  std::vector<Buffer> slabs_;
  std::vector<void*> free_;
};

}  // namespace impasto
