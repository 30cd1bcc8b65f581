#pragma once

#include <cstdint>

#include "core/tensor.hpp"

namespace impasto::cuda {

/// The elements that a thread moves at once: 16 bytes of a 16-bit type.
inline constexpr int kPack = 8;

/// Whether every row is a whole number of aligned packs. True of an absent tensor.
inline bool is_packed(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data) % 16 == 0 && tensor.cols % kPack == 0 &&
         tensor.stride * size_of(tensor.dtype) % 16 == 0;
}

template <typename... Tensors>
bool all_packed(const Tensors&... tensors) {
  return (is_packed(tensors) && ...);
}

}  // namespace impasto::cuda
