#pragma once

#include <utility>

#include "backend/backend.hpp"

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

inline Tensor tensor_of(const Matrix* matrix) { return static_cast<const DenseMatrix*>(matrix)->tensor(); }

}  // namespace impasto::cuda
