#include "backend/cuda/memory.hpp"

#include <algorithm>
#include <bit>

#include "backend/cuda/device.hpp"
#include "core/error.hpp"

namespace impasto::cuda {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kLeastGrowingBuffer = size_t{64} << 10;
constexpr size_t kLeastScratch = size_t{8} << 20;

}  // namespace

Buffer Allocator::allocate(size_t bytes, Place place) {
  bytes = std::max(bytes, kAlignment);
  const bool on_device = place == Place::device;
  void* data = nullptr;
  const cudaError_t status = on_device ? cudaMalloc(&data, bytes) : cudaMallocHost(&data, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    fail(ErrorKind::out_of_resources, "there is no room for {} more in {} memory; free some, or use a smaller model",
         format_bytes(bytes), on_device ? "GPU" : "pinned host");
  }
  check(status, "allocating memory");

  const size_t device_bytes = on_device ? bytes : 0;
  held_ += device_bytes;
  peak_ = std::max(peak_, held_);
  return {data, [this, device_bytes, release = on_device ? cudaFree : cudaFreeHost](void* pointer) {
            release(pointer);
            held_ -= device_bytes;
            ++generation_;
          }};
}

std::byte* GrowingBuffer::reserve(size_t bytes) {
  if (bytes > size_) {
    const size_t size = std::bit_ceil(std::max(bytes, kLeastGrowingBuffer));
    buffer_ = allocator_.allocate(size, place_);
    size_ = size;
  }
  return data();
}

Tensor Scratch::take(DType dtype, int rows, int cols) {
  Tensor tensor = Tensor::dense(nullptr, dtype, rows, cols);
  tensor.data = take_bytes(tensor.elements() * size_of(dtype));
  return tensor;
}

void* Scratch::take_bytes(size_t bytes) {
  const size_t end = used_ + round_up(bytes, kAlignment);
  if (blocks_.empty() || end > size_) {
    // The new block also has room for what is already taken, so the next run of this operation fits in it.
    const size_t size = std::max(end + end / 4, kLeastScratch);
    blocks_.push_back(allocator_.allocate(size));
    size_ = size;
  }
  void* data = static_cast<std::byte*>(blocks_.back().get()) + used_;
  used_ = end;
  return data;
}

void Scratch::trim() {
  if (blocks_.size() > 1) blocks_.erase(blocks_.begin(), blocks_.end() - 1);
}

}  // namespace impasto::cuda
