#pragma once

#include "backend/backend.hpp"
#include "backend/cuda/memory.hpp"

namespace impasto::cuda {

/// Row-major, in the back end's one floating-point type.
class DenseMatrix final : public Matrix {
 public:
  DenseMatrix(Allocator& allocator, DType dtype, int rows, int cols)
      : Matrix(rows, cols, static_cast<size_t>(rows) * static_cast<size_t>(cols) * size_of(dtype)),
        buffer_(allocator.allocate(bytes())),
        dtype_(dtype) {}

  Tensor tensor() const { return Tensor::dense(buffer_.get(), dtype_, rows(), cols()); }

 private:
  Buffer buffer_;
  DType dtype_;
};

inline Tensor tensor_of(const Matrix* matrix) { return static_cast<const DenseMatrix*>(matrix)->tensor(); }

}  // namespace impasto::cuda
