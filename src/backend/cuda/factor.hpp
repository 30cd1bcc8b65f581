#pragma once

#include <cstddef>

#include "core/tensor.hpp"

namespace impasto::cuda {

/// One side of a product: rows of 16-bit values, or of e4m3 codes with a scale for each row.
struct Factor {
  Tensor values;  ///< Its type means nothing for codes, and its stride then counts bytes.
  float* scales = nullptr;

  constexpr bool is_fp8() const { return scales != nullptr; }
  constexpr int element_bytes() const { return is_fp8() ? 1 : 2; }
  constexpr int row_bytes() const { return values.cols * element_bytes(); }
  constexpr size_t stride_bytes() const { return static_cast<size_t>(values.stride) * element_bytes(); }
};

}  // namespace impasto::cuda
