#pragma once

#include <array>
#include <cstddef>

#include "backend/cuda/memory.hpp"
#include "backend/cuda/stream.hpp"

namespace impasto::cuda {

/// Sends weights to the device through two pinned buffers: the host fills one while the device drains the other.
class Uploader {
 public:
  Uploader(Allocator& allocator, Stream& stream);

  /// Copies a dense host tensor to a dense device tensor of any type. The stream may still be busy on return.
  void send(const Tensor& host, const Tensor& target);
  void send(const std::byte* host, std::byte* target, size_t bytes);

 private:
  /// Copies at most a chunk to the pinned buffer whose turn it is.
  std::byte* stage(const std::byte* host, size_t bytes);

  Stream& stream_;
  std::array<GrowingBuffer, 2> buffers_;
  size_t turn_ = 0;
};

}  // namespace impasto::cuda
