#include "backend/cpu/host_memory.hpp"

#include <cstdlib>
#include <cstring>

#include <sys/mman.h>

#include "core/error.hpp"
#include "core/memory.hpp"

namespace impasto::cpu {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kLeastMapping = size_t{64} << 10;

[[noreturn]] void fail_for_memory(size_t bytes) {
  fail(ErrorKind::out_of_resources,
       "out of memory: cannot allocate {} with {} available; use a smaller model or a shorter context",
       format_bytes(bytes), format_bytes(available_host_memory()));
}

}  // namespace

Buffer allocate_zeros(size_t bytes) {
  if (bytes < kLeastMapping) {
    const size_t size = (bytes / kAlignment + 1) * kAlignment;
    void* data = std::aligned_alloc(kAlignment, size);
    if (data == nullptr) fail_for_memory(bytes);
    return {std::memset(data, 0, size), [](void* block) { std::free(block); }};
  }
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) fail_for_memory(bytes);
  return {data, [bytes](void* mapping) { munmap(mapping, bytes); }};
}

Buffer allocate_resident(size_t bytes) {
  if (bytes > available_host_memory()) fail_for_memory(bytes);
  Buffer buffer = allocate_zeros(bytes);
#ifdef MADV_HUGEPAGE
  if (bytes >= kLeastMapping) madvise(buffer.get(), bytes, MADV_HUGEPAGE);  // only advice: failure is harmless
#endif
  return buffer;
}

Buffer Slabs::allocate(size_t bytes) {
  constexpr size_t kSlabBytes = size_t{64} << 20;
  if (bytes > kSlabBytes / 4) return allocate_resident(bytes);
  std::shared_ptr<void> slab = slab_.lock();
  if (!slab || used_ + bytes > kSlabBytes) {
    slab_ = slab = allocate_resident(kSlabBytes);
    used_ = 0;
  }
  void* data = static_cast<std::byte*>(slab.get()) + used_;
  used_ += (bytes / kAlignment + 1) * kAlignment;
  return {data, [slab](void* /*data*/) {}};
}

void Scratch::grow(size_t bytes) {
  buffer_ = allocate_zeros(bytes);
  bytes_ = bytes;
}

}  // namespace impasto::cpu
