#pragma once

#include <cstddef>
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
  struct Return {
    PagePool* pool;
    void operator()(void* page) const { pool->free_.push_back(page); }
  };
  /// Goes back to the pool, which must outlive it.
  using Page = std::unique_ptr<void, Return>;

  PagePool(Backend& backend, const CacheGroup& group);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;
  ~PagePool() = default;

  Page take();

  /// Zeroes the free pages. After a pass that overflowed they may hold NaNs, which would reach their next user.
  void scrub();

  const CacheGroup& group() const { return group_; }
  size_t page_bytes() const { return page_bytes_; }
  size_t pages_in_use() const { return pages_ - free_.size(); }

 private:
  void grow();

  Backend* backend_;
  CacheGroup group_;
  size_t page_bytes_;
  size_t pages_ = 0;
  std::vector<Buffer> slabs_;
  std::vector<void*> free_;
};

}  // namespace impasto
