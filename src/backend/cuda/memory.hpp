#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backend/matrix.hpp"
#include "core/tensor.hpp"

namespace impasto::cuda {

enum class Place : uint8_t {
  device,
  pinned,  ///< Host memory that kernels reach through the same pointer.
};

/// The source of all of a back end's memory.
class Allocator {
 public:
  /// Not cleared.
  Buffer allocate(size_t bytes, Place place = Place::device);

  size_t peak_device_bytes() const { return peak_; }
  /// Rises whenever memory is freed, which is when a recorded graph may be left pointing at nothing.
  uint64_t generation() const { return generation_; }

 private:
  size_t held_ = 0;
  size_t peak_ = 0;
  uint64_t generation_ = 0;
};

/// Memory that is replaced, contents and all, when more is asked of it than ever before.
class GrowingBuffer {
 public:
  GrowingBuffer(Allocator& allocator, Place place) : allocator_(allocator), place_(place) {}

  std::byte* reserve(size_t bytes);
  std::byte* data() const { return static_cast<std::byte*>(buffer_.get()); }

 private:
  Allocator& allocator_;
  Place place_;
  Buffer buffer_;
  size_t size_ = 0;
};

/// Device memory for what lives only within one operation.
class Scratch {
 public:
  explicit Scratch(Allocator& allocator) : allocator_(allocator) {}

  template <typename T>
  T* take(size_t count) {
    return static_cast<T*>(take_bytes(count * sizeof(T)));
  }
  Tensor take(DType dtype, int rows, int cols);

  void start_operation() { used_ = 0; }
  /// Frees the blocks that have been outgrown. No kernel may be running.
  void trim();

 private:
  void* take_bytes(size_t bytes);

  Allocator& allocator_;
  std::vector<Buffer> blocks_;  ///< The last is in use.
  size_t size_ = 0;
  size_t used_ = 0;
};

}  // namespace impasto::cuda
