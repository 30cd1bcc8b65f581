#include "backend/cuda/matrix_maker.hpp"

#include "backend/cuda/kernels/utility.hpp"
#include "core/error.hpp"

namespace impasto::cuda {

std::unique_ptr<DenseMatrix> MatrixMaker::allocate_dense(int rows, int cols) {
  Buffer storage = allocator_.allocate(size_of(dtype_) * rows * cols);
  const Tensor tensor = Tensor::dense(storage.get(), dtype_, rows, cols);
  return std::make_unique<DenseMatrix>(tensor, std::move(storage));
}

std::unique_ptr<Matrix> MatrixMaker::load(std::span<const WeightRows> parts, const MatrixOptions& /*options*/) {
  int rows = 0;
  for (const WeightRows& part : parts) rows += part.rows;
  auto matrix = allocate_dense(rows, parts.front().cols);
  int first = 0;
  for (const WeightRows& part : parts) {
    if (part.format.is_packed()) fail(ErrorKind::unsupported, "CUDA has no products for {}", name_of(part.format));
    uploader_.send(Tensor::dense(const_cast<std::byte*>(part.codes), part.format.dtype, part.rows, part.cols),
                   matrix->tensor().row_slice(first, part.rows));
    first += part.rows;
  }
  stream_.wait();
  return matrix;
}

std::unique_ptr<Matrix> MatrixMaker::random(int rows, int cols, const WeightFormat& /*format*/,
                                            const MatrixOptions& /*options*/, float deviation, uint64_t seed) {
  auto matrix = allocate_dense(rows, cols);
  fill_random(stream_, matrix->tensor(), deviation, seed);
  stream_.wait();
  return matrix;
}

std::unique_ptr<Matrix> view_of(const Matrix& matrix, int first, int count) {
  return std::make_unique<DenseMatrix>(tensor_of(&matrix).row_slice(first, count));
}

}  // namespace impasto::cuda
