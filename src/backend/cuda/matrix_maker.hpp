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
  std::unique_ptr<PackedMatrix> allocate_packed(std::span<const WeightRows> parts, const MatrixOptions& options);
  /// Fills a segment's rows from `first` on.
  void send(const WeightRows& rows, const Segment& segment, int first);

  Allocator& allocator_;
  Stream& stream_;
  Uploader uploader_;
  GrowingBuffer stored_{allocator_, Place::device};  ///< Packed rows as the checkpoint has them.
  DType dtype_;
};

std::unique_ptr<Matrix> view_of(const Matrix& matrix, int first, int count);

}  // namespace impasto::cuda
