#pragma once

#include <cstddef>
#include <memory>

#include "backend/backend.hpp"

namespace impasto::cpu {

/// Zeros, aligned to 256 bytes. The pages of a large buffer take up memory only once they are written.
Buffer allocate_zeros(size_t bytes);

/// For a buffer that is about to be filled: refused unless the memory is there, and in huge pages where possible.
Buffer allocate_resident(size_t bytes);

/// Resident buffers, of which the small ones lie side by side in slabs, so that they too get huge pages.
class Slabs {
 public:
  Buffer allocate(size_t bytes);

 private:
  std::weak_ptr<void> slab_;  ///< It lasts as long as any of its buffers.
  size_t used_ = 0;
};

/// Working memory that only grows, so that a repeated run allocates nothing.
class Scratch {
 public:
  /// Room for `count` values. What an earlier call returned is lost.
  template <typename T>
  T* reserve(size_t count) {
    if (count * sizeof(T) > bytes_) grow(count * sizeof(T));
    return static_cast<T*>(buffer_.get());
  }

 private:
  void grow(size_t bytes);

  Buffer buffer_;
  size_t bytes_ = 0;
};

}  // namespace impasto::cpu
