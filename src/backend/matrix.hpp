#pragma once

#include <cstddef>
#include <functional>
#include <memory>

// What a back end hands out. Kernels include this and not backend.hpp, so that a new operation recompiles none of them.

namespace impasto {

/// Memory on a back end's device. It must not outlive the back end.
using Buffer = std::unique_ptr<void, std::function<void(void*)>>;

/// A weight matrix [outputs, inputs] in whatever form its back end computes with. It must not outlive the back end.
class Matrix {
 public:
  Matrix(int rows, int cols, size_t bytes) : rows_(rows), cols_(cols), bytes_(bytes) {}
  Matrix(const Matrix&) = delete;
  Matrix& operator=(const Matrix&) = delete;
  virtual ~Matrix() = default;

  int rows() const { return rows_; }
  int cols() const { return cols_; }
  size_t bytes() const { return bytes_; }
  /// Whether it uses the host memory that it was loaded from, which must then outlive it.
  virtual bool borrows_parts() const { return false; }

 private:
  int rows_;
  int cols_;
  size_t bytes_;
};

/// Weights stay packed; a product may round each to the activation type. Unless the type is float32, a CPU may round
/// its input to 8-bit integers, scaled per aligned 128 columns or fewer, with room for the sum of two neighbours.
struct MatrixOptions {
  /// A product takes round_input() of each input row, for parts in fp8, mxfp8 and nvfp4. Between the two products of an
  /// expert, any scale that does not overflow will do.
  bool rounds_input = false;
  /// Also read by EmbedOp or MixOp, and not only by products.
  bool is_table = false;
};

inline constexpr int kViewRows = 256;

}  // namespace impasto
