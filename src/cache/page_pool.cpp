#include "cache/page_pool.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace impasto {

PagePool::PagePool(Backend& backend, const CacheGroup& group)
    : backend_(&backend),
      group_(group),
      page_bytes_(page_layer_bytes(group.kv_heads, group.head_size, backend.cache_dtype()) * group.layers) {}

PagePool::Page PagePool::take() {
  if (free_.empty()) grow();
  void* page = free_.back();
  free_.pop_back();
  return {page, [this](void* used) { free_.push_back(used); }};
}

void PagePool::make_own(Page& page) {
  if (page.use_count() == 1) return;
  Page copy = take();
  backend_->copy(copy.get(), page.get(), page_bytes_);
  page = std::move(copy);
}

void PagePool::free_slabs() {
  if (pages_in_use() > 0) return;
  free_.clear();
  slabs_.clear();
  pages_ = 0;
}

void PagePool::grow() {
  constexpr size_t kLeastSlabPages = 4;
  constexpr size_t kMostSlabBytes = size_t{256} << 20;
  const size_t available = backend_->memory().available;
  if (available < 2 * page_bytes_) {
    fail(ErrorKind::out_of_resources,
         "out of memory for the key-value cache, which holds {} with {} left on {}; shorten the prompt or lower "
         "--max-tokens",
         format_bytes(pages_ * page_bytes_), format_bytes(available), backend_->description());
  }
  const size_t most = std::max<size_t>(1, std::min(kMostSlabBytes, available / 2) / page_bytes_);
  const size_t count = std::min({std::max(pages_, kLeastSlabPages), most, expected_ > pages_ ? expected_ - pages_ : 1});

  free_.reserve(pages_ + count);  // so that returning a page cannot throw
  auto* slab = static_cast<std::byte*>(slabs_.emplace_back(backend_->allocate(count * page_bytes_)).get());
  for (size_t i = count; i-- > 0;) free_.push_back(slab + i * page_bytes_);
  pages_ += count;
}

void PagePool::scrub() {
  const std::vector<std::byte> zeros(page_bytes_);
  for (void* page : free_) backend_->upload(page, zeros.data(), zeros.size());
}

}  // namespace impasto
