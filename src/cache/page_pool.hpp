#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <list>
#include <memory>
#include <vector>

#include "backend/backend.hpp"
#include "backend/kv_layout.hpp"

namespace impasto {

/// The layers whose keys and values share pages: those of one shape and one window.
struct CacheGroup {
  int kv_heads = 0;
  int head_size = 0;
  int window = 0;  ///< How many positions a token sees, itself included. 0 is all of them.
  int layers = 0;
  bool has_last_layer = false;  ///< Of the network's layers that store keys.

  bool operator==(const CacheGroup&) const = default;
};

/// What a page holds. Pages of one kind can stand in for each other.
struct PageKind {
  PageKind(const CacheGroup& group, const KvPacking& packing, DType cache_dtype);

  CacheGroup group;
  KvPacking packing;
  size_t bytes;

  bool operator==(const PageKind&) const = default;
};

constexpr int pages_for(int positions) { return positions / kPageSlots + (positions % kPageSlots == 0 ? 0 : 1); }

/// The pages of one kind. It grows by slabs as sequences need it to, so nothing is reserved for a context that is never
/// used, and a page never moves.
class PagePool {
 public:
  /// Goes back to the pool, which must outlive it, once nothing holds it. Only the pool's thread may let go of one.
  using Page = std::shared_ptr<void>;

  PagePool(Backend& backend, const CacheGroup& group, const KvPacking& packing = {});
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;
  ~PagePool() = default;

  Page take();
  /// Replaces a page that others hold too with a copy.
  void make_own(Page& page);

  /// Keeps a new slab from taking the pool past this many pages, as long as fewer will do.
  void expect(size_t pages) { expected_ = pages; }
  /// The handler is called before the pool grows. It may return pages, and say what to expect.
  void on_shortage(std::function<void(PagePool&)> handler) { on_shortage_ = std::move(handler); }
  /// Gives slabs with no page in use back to the device, while it has more than `least` pages. Returns whether it did.
  bool free_slabs(size_t least = 0);

  /// Zeroes the free pages. After a pass that overflowed they may hold NaNs, which would reach their next user.
  void scrub();

  const PageKind& kind() const { return kind_; }
  const CacheGroup& group() const { return kind_.group; }
  size_t page_bytes() const { return kind_.bytes; }
  size_t pages() const { return pages_; }
  size_t pages_in_use() const { return pages_in_use_; }
  bool is_full() const { return pages_in_use_ == pages_; }

 private:
  struct Slab {
    Buffer memory;
    size_t pages;
    std::vector<void*> free;
  };

  void grow();

  Backend* backend_;
  PageKind kind_;
  size_t pages_ = 0;
  size_t pages_in_use_ = 0;
  size_t expected_ = std::numeric_limits<size_t>::max();
  std::function<void(PagePool&)> on_shortage_;
  std::list<Slab> slabs_;  // the oldest is used first, so that the others can drain
};

}  // namespace impasto
