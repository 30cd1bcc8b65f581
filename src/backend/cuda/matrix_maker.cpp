#include "backend/cuda/matrix_maker.hpp"

#include <algorithm>

#include "backend/cuda/kernels/utility.hpp"
#include "backend/cuda/packed/packing.hpp"

namespace impasto::cuda {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kStoredBytes = size_t{30} << 20;

size_t aligned(size_t bytes) { return round_up(bytes, kAlignment); }

/// Kernels copy units in pairs, and so may read one past the end.
size_t room_for_data(const Segment& segment) { return aligned(segment.data_bytes() + segment.unit_bytes); }

size_t factor_bytes(const Segment& segment) {
  return segment.has_factors() ? sizeof(float) * segment.strips() * kStripRows : 0;
}

Tensor tensor_of(const WeightRows& plain) {
  return Tensor::dense(const_cast<std::byte*>(plain.codes), plain.format.dtype, plain.rows, plain.cols);
}

struct RowRange {
  int first;
  int count;
};

/// The rows of a range that a segment holds. The count is not positive when there are none.
RowRange overlap(const Segment& segment, int first, int count) {
  const int start = std::max(first, segment.first_row);
  return {start, std::min(first + count, segment.first_row + segment.rows) - start};
}

}  // namespace

std::unique_ptr<DenseMatrix> MatrixMaker::allocate_dense(int rows, int cols) {
  Buffer storage = allocator_.allocate(size_of(dtype_) * rows * cols);
  const Tensor tensor = Tensor::dense(storage.get(), dtype_, rows, cols);
  return std::make_unique<DenseMatrix>(tensor, std::move(storage));
}

std::unique_ptr<PackedMatrix> MatrixMaker::allocate_packed(std::span<const WeightRows> parts,
                                                           const MatrixOptions& options) {
  std::vector<Segment> segments = plan_segments(parts, dtype_, options.rounds_input);
  size_t bytes = 0;
  for (const Segment& segment : segments) bytes += room_for_data(segment) + aligned(factor_bytes(segment));
  const size_t list_bytes = segments.size() * sizeof(Segment);
  Buffer storage = allocator_.allocate(bytes + list_bytes);
  check(cudaMemsetAsync(storage.get(), 0, bytes, stream_.handle()), "clearing memory");

  auto* next = static_cast<std::byte*>(storage.get());
  for (Segment& segment : segments) {
    segment.data = next;
    next += room_for_data(segment);
    if (segment.has_factors()) segment.factors = reinterpret_cast<float*>(next);
    next += aligned(factor_bytes(segment));
  }
  uploader_.send(reinterpret_cast<const std::byte*>(segments.data()), next, list_bytes);
  return std::make_unique<PackedMatrix>(std::move(segments), reinterpret_cast<const Segment*>(next),
                                        options.rounds_input, bytes, std::move(storage));
}

void MatrixMaker::send(const WeightRows& rows, const Segment& segment, int first) {
  const WeightFormat& format = rows.format;
  if (!format.is_packed()) {
    uploader_.send(tensor_of(rows), segment.plain_tensor().row_slice(first, rows.rows));
    return;
  }
  const auto most_rows = static_cast<int>(std::max<size_t>(kStoredBytes / format.row_bytes(rows.cols), 1));
  for (int done = 0; done < rows.rows; done += most_rows) {
    WeightRows chunk = rows.slice(done, std::min(most_rows, rows.rows - done));
    std::byte* next = stored_.reserve(chunk.bytes() + 2 * kAlignment);
    const auto move_to_device = [&](const std::byte*& data, size_t row_bytes) {
      uploader_.send(data, next, chunk.rows * row_bytes);
      data = next;
      next += aligned(chunk.rows * row_bytes);
    };
    move_to_device(chunk.codes, format.code_bytes(rows.cols));
    move_to_device(chunk.scales, format.scale_bytes(rows.cols));
    move_to_device(chunk.biases, format.bias_bytes(rows.cols));
    pack_rows(stream_, chunk, segment, first + done);
  }
}

std::unique_ptr<Matrix> MatrixMaker::load(std::span<const WeightRows> parts, const MatrixOptions& options) {
  int first = 0;
  if (std::ranges::none_of(parts, &WeightFormat::is_packed, &WeightRows::format)) {
    int rows = 0;
    for (const WeightRows& part : parts) rows += part.rows;
    auto matrix = allocate_dense(rows, parts.front().cols);
    for (const WeightRows& part : parts) {
      uploader_.send(tensor_of(part), matrix->tensor().row_slice(first, part.rows));
      first += part.rows;
    }
    stream_.wait();
    return matrix;
  }

  auto matrix = allocate_packed(parts, options);
  for (const WeightRows& part : parts) {
    for (const Segment& segment : matrix->segments()) {
      const RowRange range = overlap(segment, first, part.rows);
      if (range.count > 0) send(part.slice(range.first - first, range.count), segment, range.first - segment.first_row);
    }
    first += part.rows;
  }
  stream_.wait();
  return matrix;
}

std::unique_ptr<Matrix> MatrixMaker::random(int rows, int cols, const WeightFormat& format,
                                            const MatrixOptions& options, float deviation, uint64_t seed) {
  if (!format.is_packed()) {
    auto matrix = allocate_dense(rows, cols);
    fill_random(stream_, matrix->tensor(), deviation, seed);
    stream_.wait();
    return matrix;
  }
  const WeightRows whole{format, rows, cols};
  auto matrix = allocate_packed({&whole, 1}, options);
  pack_random(stream_, matrix->segments().front(), deviation, seed);
  stream_.wait();
  return matrix;
}

std::unique_ptr<Matrix> view_of(const Matrix& matrix, int first, int count) {
  const PackedMatrix* packed = as_packed(&matrix);
  if (packed == nullptr) return std::make_unique<DenseMatrix>(tensor_of(&matrix).row_slice(first, count));
  std::vector<Segment> segments;
  size_t bytes = 0;
  for (const Segment& segment : packed->segments()) {
    const RowRange range = overlap(segment, first, count);
    if (range.count <= 0) continue;
    Segment& part = segments.emplace_back(segment.slice(range.first - segment.first_row, range.count));
    part.first_row -= first;
    bytes += part.data_bytes() + factor_bytes(part);
  }
  return std::make_unique<PackedMatrix>(std::move(segments), nullptr, packed->rounds_input(), bytes);
}

}  // namespace impasto::cuda
