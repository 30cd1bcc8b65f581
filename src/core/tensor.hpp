#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.hpp"

namespace impasto {

/// A view of a row-major matrix in host or device memory. It owns nothing. A vector is one row.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::f32;
  int rows = 0;
  int cols = 0;
  int stride = 0;  ///< Elements from the start of one row to the next.

  static Tensor dense(void* data, DType dtype, int rows, int cols) { return {data, dtype, rows, cols, cols}; }

  /// False for the default value, which stands for an optional operand that is absent.
  explicit operator bool() const { return data != nullptr; }
  bool operator==(const Tensor&) const = default;

  size_t row_bytes() const { return static_cast<size_t>(cols) * size_of(dtype); }
  size_t elements() const { return static_cast<size_t>(rows) * static_cast<size_t>(cols); }

  void* at(int row, int col = 0) const {
    return static_cast<std::byte*>(data) + (static_cast<size_t>(row) * stride + col) * size_of(dtype);
  }

  template <typename T>
  T* row(int index) const {
    return static_cast<T*>(at(index));
  }

  Tensor row_slice(int first, int count) const { return {at(first), dtype, count, cols, stride}; }
  Tensor col_slice(int first, int count) const { return {at(0, first), dtype, rows, count, stride}; }
};

}  // namespace impasto
