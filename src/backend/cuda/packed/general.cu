// The kernels that take any format, type and size.

#include "backend/cuda/packed/decode.cuh"
#include "backend/cuda/packed/kernels.hpp"

namespace impasto::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;

__device__ bool has_whole_pack(const Tensor& tensor, int row, int col) {
  const size_t offset = (static_cast<size_t>(row) * tensor.stride + col) * size_of(tensor.dtype);
  return col + kPack <= tensor.cols && (reinterpret_cast<uintptr_t>(tensor.data) + offset) % sizeof(uint4) == 0;
}

/// Of any alignment, with zeros past the last column.
__device__ Floats<kPack> load_pack(const Tensor& tensor, int row, int col) {
  if (has_whole_pack(tensor, row, col)) return load<kPack>(tensor, row, col);
  Floats<kPack> x;
#pragma unroll
  for (int i = 0; i < kPack; ++i) x[i] = col + i < tensor.cols ? load_one(tensor, row, col + i) : 0;
  return x;
}

__device__ void store_pack(const Tensor& tensor, int row, int col, const Floats<kPack>& x) {
  if (has_whole_pack(tensor, row, col)) {
    store(tensor, row, col, x);
    return;
  }
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    if (col + i < tensor.cols) store_one(tensor, row, col + i, x[i]);
  }
}

/// The row counts from the segment's start.
__device__ Floats<kPack> unpack_weights(const Segment& segment, int row, int col) {
  const Floats<kPack> x = decode_pack(segment, segment.unit(row / kStripRows, col / kUnitCols), segment.line_stride,
                                      row % kStripRows, col % kUnitCols);
  return segment.factors == nullptr ? x : times(x, segment.factors[row]);
}

/// One row of a matrix.
class WeightRow {
 public:
  __device__ WeightRow(std::span<const Segment> segments, int row) {
    size_t first = 0;
    for (size_t end = segments.size(); end - first > 1;) {
      const size_t middle = (first + end) / 2;
      (segments[middle].first_row <= row ? first : end) = middle;
    }
    segment_ = segments[first];
    row_ = row - segment_.first_row;
  }

  __device__ Scheme scheme() const { return segment_.format.scheme; }

  __device__ Floats<kPack> pack(int col) const {
    if (segment_.format.is_packed()) return unpack_weights(segment_, row_, col);
    return load_pack({segment_.data, segment_.format.dtype, segment_.rows, segment_.cols, segment_.cols}, row_, col);
  }

 private:
  Segment segment_;
  int row_;
};

/// A warp for each unit; x counts strips.
__global__ void __launch_bounds__(kThreads) decode_kernel(const __grid_constant__ Segment segment, Tensor out) {
  constexpr int kRowLanes = kUnitCols / kPack;
  constexpr int kRowsPerTurn = kWarp / kRowLanes;
  const int first = static_cast<int>(blockIdx.x) * kStripRows + lane_index() / kRowLanes;
  const int col = (static_cast<int>(blockIdx.y) * kWarps + warp_index()) * kUnitCols + lane_index() % kRowLanes * kPack;
  let_next_start();
  Floats<kPack> x[kStripRows / kRowsPerTurn];
  if (col < segment.cols) {
#pragma unroll
    for (int i = 0; i < kStripRows / kRowsPerTurn; ++i) x[i] = unpack_weights(segment, first + i * kRowsPerTurn, col);
  }
  await_inputs();
  if (col >= segment.cols) return;
#pragma unroll
  for (int i = 0; i < kStripRows / kRowsPerTurn; ++i) {
    if (first + i * kRowsPerTurn < segment.rows) store_pack(out, first + i * kRowsPerTurn, col, x[i]);
  }
}

__global__ void embed_kernel(EmbedOp op, std::span<const Segment> segments) {
  begin_kernel();
  const int row = blockIdx.x;
  const int col = static_cast<int>(blockIdx.y * kThreads + threadIdx.x) * kPack;
  if (col >= op.out.cols) return;
  const int id = *address<int>(op.ids, 0, row);
  store_pack(op.out, row, col, id < 0 ? Floats<kPack>{} : times(WeightRow(segments, id).pack(col), op.scale));
}

/// A block per row.
__global__ void round_kernel(Scheme scheme, Tensor in, Tensor out) {
  begin_kernel();
  const int row = blockIdx.x;
  const int end = round_up(in.cols, kWarp * kPack);
  float greatest = 0;
  if (scheme == Scheme::fp8) {
    for (int col = thread_index() * kPack; col < end; col += kThreads * kPack) {
      greatest = fmaxf(greatest, greatest_magnitude(load_pack(in, row, col)));
    }
    greatest = block_reduce(greatest, [](float x) { return warp_max(x); });
  }
  for (int col = thread_index() * kPack; col < end; col += kThreads * kPack) {
    store_pack(out, row, col, round_pack(scheme, load_pack(in, row, col), greatest));
  }
}

/// A warp for each output of choice x.
__global__ void chosen_kernel(const __grid_constant__ ChosenProduct product, std::span<const Segment> segments) {
  begin_kernel();
  const int choice = blockIdx.x;
  const int outputs = product.out.cols;
  const int output = static_cast<int>(blockIdx.y) * kWarps + warp_index();
  if (output >= outputs) return;
  const int halves = product.gated ? 2 : 1;
  float y = 1;
#pragma unroll 1
  for (int half = 0; half < halves; ++half) {
    const WeightRow weights(segments, (product.ids[choice] * halves + half) * outputs + output);
    const Tensor& in = product.inputs[static_cast<int>(weights.scheme())];
    float sum = 0;
    for (int col = lane_index() * kPack; col < in.cols; col += kWarp * kPack) {
      const Floats<kPack> x = load_pack(in, choice / product.choices_per_row, col);
      const Floats<kPack> w = weights.pack(col);
#pragma unroll
      for (int i = 0; i < kPack; ++i) sum += x[i] * w[i];
    }
    y *= activate(half == 0 ? product.activation : Activation::none, warp_sum(sum));
  }
  if (lane_index() == 0) store_one(product.out, choice, output, y);
}

}  // namespace

void decode_rows(Stream& stream, const Segment& segment, const Tensor& out) {
  stream.launch(decode_kernel, {dim3(segment.strips(), ceil_div(segment.units(), kWarps)), kThreads}, segment, out);
}

void embed_rows(Stream& stream, const EmbedOp& op, std::span<const Segment> on_device) {
  stream.launch(embed_kernel, {dim3(op.out.rows, ceil_div(op.out.cols, kThreads * kPack)), kThreads}, op, on_device);
}

void round_rows(Stream& stream, Scheme scheme, const Tensor& in, const Tensor& out) {
  stream.launch(round_kernel, {dim3(in.rows), kThreads}, scheme, in, out);
}

void multiply_chosen(Stream& stream, const ChosenProduct& product, std::span<const Segment> on_device) {
  stream.launch(chosen_kernel, {dim3(product.out.rows, ceil_div(product.out.cols, kWarps)), kThreads}, product,
                on_device);
}

}  // namespace impasto::cuda
