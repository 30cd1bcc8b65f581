#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "backend/cuda/packed/layout.hpp"
#include "backend/matrix.hpp"

namespace impasto::cuda {

/// Row-major, in the back end's one floating-point type.
class DenseMatrix final : public Matrix {
 public:
  /// A view has no storage.
  explicit DenseMatrix(const Tensor& tensor, Buffer storage = {})
      : Matrix(tensor.rows, tensor.cols, tensor.rows * tensor.row_bytes()),
        tensor_(tensor),
        storage_(std::move(storage)) {}

  Tensor tensor() const { return tensor_; }

 private:
  Tensor tensor_;
  Buffer storage_;
};

/// A matrix that has packed rows.
class PackedMatrix final : public Matrix {
 public:
  /// A view has no storage, and no segments on the device.
  PackedMatrix(std::vector<Segment> segments, const Segment* on_device, bool rounds_input, size_t bytes,
               Buffer storage = {})
      : Matrix(segments.back().first_row + segments.back().rows, segments.back().cols, bytes),
        segments_(std::move(segments)),
        on_device_(on_device),
        rounds_input_(rounds_input),
        storage_(std::move(storage)) {}

  std::span<const Segment> segments() const { return segments_; }
  std::span<const Segment> segments_on_device() const { return {on_device_, segments_.size()}; }
  bool rounds_input() const { return rounds_input_; }

 private:
  std::vector<Segment> segments_;
  const Segment* on_device_;
  bool rounds_input_;
  Buffer storage_;
};

/// Null for a dense matrix.
inline const PackedMatrix* as_packed(const Matrix* matrix) { return dynamic_cast<const PackedMatrix*>(matrix); }

/// Operands for FP8 tensor cores. Both are dense and aligned to 256 bytes.
struct Fp8Rows {
  const uint8_t* codes = nullptr;  ///< E4M3, row-major.
  const float* scales = nullptr;   ///< One for each row.
  int rows = 0;
  int cols = 0;  ///< A multiple of 64.
};

/// Present for a matrix that is wholly fp8 with a scale for each row, rounds its input, and has such a width.
inline std::optional<Fp8Rows> fp8_rows_of(const Matrix* matrix) {
  const PackedMatrix* packed = as_packed(matrix);
  if (packed == nullptr || packed->segments().size() != 1 || !packed->segments()[0].is_row_major()) return {};
  const Segment& whole = packed->segments()[0];
  return Fp8Rows{reinterpret_cast<const uint8_t*>(whole.data), whole.factors, whole.rows, whole.cols};
}

/// Of a dense matrix.
inline Tensor tensor_of(const Matrix* matrix) { return static_cast<const DenseMatrix*>(matrix)->tensor(); }

}  // namespace impasto::cuda
