#include "cache/page_pool.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace impasto {

PageKind::PageKind(const CacheGroup& group, const KvPacking& packing, DType cache_dtype)
    : group(group),
      packing(packing),
      bytes(packed_page_bytes(packing, group.layers, group.kv_heads, group.head_size, cache_dtype)) {}

PagePool::PagePool(Backend& backend, const CacheGroup& group, const KvPacking& packing)
    : backend_(&backend), kind_(group, packing, backend.cache_dtype()) {}

PagePool::Page PagePool::take() {
  if (is_full() && on_shortage_) on_shortage_(*this);
  if (is_full()) grow();
  Slab& slab = *std::ranges::find_if(slabs_, [](const Slab& each) { return !each.free.empty(); });
  void* page = slab.free.back();
  slab.free.pop_back();
  ++pages_in_use_;
  return {page, [this, &slab](void* used) {
            slab.free.push_back(used);
            --pages_in_use_;
          }};
}

void PagePool::make_own(Page& page) {
  if (page.use_count() == 1) return;
  Page copy = take();
  backend_->copy(copy.get(), page.get(), page_bytes());
  page = std::move(copy);
}

bool PagePool::free_slabs(size_t least) {
  const size_t before = pages_;
  for (auto slab = slabs_.end(); slab != slabs_.begin() && pages_ > least;) {
    --slab;
    if (slab->free.size() < slab->pages) continue;
    pages_ -= slab->pages;
    slab = slabs_.erase(slab);
  }
  return pages_ < before;
}

void PagePool::grow() {
  constexpr size_t kLeastSlabPages = 4;
  constexpr size_t kMostSlabBytes = size_t{256} << 20;
  const size_t available = backend_->memory().available;
  if (available < 2 * page_bytes()) {
    fail(ErrorKind::out_of_resources,
         "out of memory for the key-value cache, which holds {} with {} left on {}; shorten the prompt or lower "
         "--max-tokens",
         format_bytes(pages_ * page_bytes()), format_bytes(available), backend_->description());
  }
  const size_t most = std::max<size_t>(1, std::min(kMostSlabBytes, available / 2) / page_bytes());
  const size_t count = std::min({std::max(pages_, kLeastSlabPages), most, expected_ > pages_ ? expected_ - pages_ : 1});

  // The list of free pages has room for all, so returning one cannot throw.
  Slab slab{backend_->allocate(count * page_bytes()), count, std::vector<void*>(count)};
  for (size_t i = 0; i < count; ++i) {
    slab.free[count - 1 - i] = static_cast<std::byte*>(slab.memory.get()) + i * page_bytes();
  }
  slabs_.push_back(std::move(slab));
  pages_ += count;
}

void PagePool::scrub() {
  const std::vector<std::byte> zeros(page_bytes());
  for (const Slab& slab : slabs_) {
    for (void* page : slab.free) backend_->upload(page, zeros.data(), zeros.size());
  }
}

}  // namespace impasto
