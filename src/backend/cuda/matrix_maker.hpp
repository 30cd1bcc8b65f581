#pragma once

#include "backend/cuda/matrix.hpp"
#include "backend/cuda/uploader.hpp"

namespace impasto::cuda {

/// Puts matrices on the device, as Backend describes.
class MatrixMaker {
 public:
  MatrixMaker(Allocator& allocator, Stream& stream, DType dtype)
      : allocator_(allocator), stream_(stream), uploader_(allocator, stream), dtype_(dtype) {}

  std::unique_ptr<Matrix> load(std::span<const WeightRows> parts, const MatrixOptions& options);
  std::unique_ptr<Matrix> random(int rows, int cols, const WeightFormat& format, const MatrixOptions& options,
                                 float deviation, uint64_t seed);

 private:
  std::unique_ptr<DenseMatrix> allocate_dense(int rows, int cols);

  Allocator& allocator_;
  Stream& stream_;
  Uploader uploader_;
  DType dtype_;
};

std::unique_ptr<Matrix> view_of(const Matrix& matrix, int first, int count);

}  // namespace impasto::cuda
