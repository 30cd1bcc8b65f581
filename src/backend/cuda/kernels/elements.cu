// The operations of pictures that work element by element: maps, group norms and the patches of convolutions.

#include <algorithm>

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/media_operations.hpp"
#include "backend/group_statistics.hpp"

namespace impasto::cuda {
namespace {

constexpr int kThreads = 256;

/// Gives each block whole rows, with about two pieces for each thread, so that no index needs 64 bits.
struct Sweep {
  int rows;
  int pieces;  ///< In a row.
  int block_rows;

  Sweep(const Tensor& tensor, int width)
      : rows(tensor.rows), pieces(tensor.cols / width), block_rows(ceil_div(2 * kThreads, std::max(pieces, 1))) {}

  Grid grid() const { return {.blocks = dim3(ceil_div(rows, block_rows)), .threads = kThreads}; }

  /// Calls work(row, col).
  template <int kWidth, typename Work>
  __device__ void for_each(Work work) const {
    const int first = static_cast<int>(blockIdx.x) * block_rows;
    const unsigned count = min(block_rows, rows - first) * pieces;
    for (unsigned index = threadIdx.x; index < count; index += kThreads) {
      work(first + static_cast<int>(index / pieces), static_cast<int>(index % pieces) * kWidth);
    }
  }
};

template <int kWidth>
__device__ void apply_curve(Curve curve, Floats<kWidth>& x) {
  const auto apply = [&](auto function) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) x[i] = function(x[i]);
  };
  switch (curve) {
    case Curve::none: break;
    case Curve::silu: apply([](float v) { return activate(Activation::silu, v); }); break;
    case Curve::gelu: apply([](float v) { return v * (1 + erff(v * 0.70710678F)) / 2; }); break;
    case Curve::gelu_tanh: apply([](float v) { return activate(Activation::gelu_tanh, v); }); break;
    case Curve::sigmoid: apply([](float v) { return sigmoid(v); }); break;
    case Curve::relu: apply([](float v) { return v < 0 ? 0 : v; }); break;
    case Curve::tanh: apply([](float v) { return tanhf(v); }); break;
  }
}

/// From a tensor that may be absent, or have one row for all.
template <int kWidth>
__device__ Floats<kWidth> load_operand(const Tensor& tensor, int row, int col, float absent) {
  if (tensor.data != nullptr) return load<kWidth>(tensor, tensor.rows > 1 ? row : 0, col);
  return load_or<kWidth>(tensor, 0, col, absent);
}

template <int kWidth>
__global__ void map_kernel(const __grid_constant__ MapOp op, Sweep sweep) {
  begin_kernel();
  sweep.for_each<kWidth>([&](int row, int col) {
    Floats<kWidth> x = load<kWidth>(op.in, row, col);
    const Floats<kWidth> factor = load_operand<kWidth>(op.factor, row, col, 1);
    const Floats<kWidth> addend = load_operand<kWidth>(op.addend, row, col, 0);
    apply_curve(op.curve, x);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      x[i] = x[i] * factor[i] * op.scale + addend[i] + op.offset;
      if (x[i] < op.low) x[i] = op.low;
      if (x[i] > op.high) x[i] = op.high;
    }
    store(op.out, row, col, x);
  });
}

template <int kWidth>
__global__ void patches_kernel(const __grid_constant__ ConvolveOp op, int first_pixel, Tensor patches, Sweep sweep) {
  begin_kernel();
  sweep.for_each<kWidth>([&](int row, int col) {
    const int source = op.source_of(first_pixel + row, col / op.in.cols);
    store(patches, row, col, source < 0 ? Floats<kWidth>{} : load<kWidth>(op.in, source, col % op.in.cols));
  });
}

/// The sums that GroupStatistics takes, for each column over each part of the rows.
struct ColumnSums {
  float2* values;  ///< [part][column].
  int parts;
  int part_rows;
  int lanes;  ///< The threads of a block that stand side by side along a row.
};

/// Block (x, y) takes part x, and the y-th run of `lanes` pieces.
template <int kWidth>
__global__ void sum_columns_kernel(Tensor in, ColumnSums out) {
  __shared__ float2 of_thread[kWidth][kThreads];
  begin_kernel();
  const int col = (static_cast<int>(blockIdx.y) * out.lanes + thread_index() % out.lanes) * kWidth;
  const int levels = kThreads / out.lanes;
  const int level = thread_index() / out.lanes;
  const int first = static_cast<int>(blockIdx.x) * out.part_rows;
  const int end = min(first + out.part_rows, in.rows);
  float2 sums[kWidth] = {};
  if (col < in.cols && level < levels) {
    const Floats<kWidth> pivots = load<kWidth>(in, 0, col);
#pragma unroll 4
    for (int row = first + level; row < end; row += levels) {
      const Floats<kWidth> x = load<kWidth>(in, row, col);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        sums[i].x += x[i] - pivots[i];
        sums[i].y += (x[i] - pivots[i]) * (x[i] - pivots[i]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kWidth; ++i) of_thread[i][thread_index()] = sums[i];
  __syncthreads();
  if (col >= in.cols || level >= levels) return;
  for (int i = level; i < kWidth; i += levels) {
    float2 total{};
    for (int other = thread_index() % out.lanes; other < levels * out.lanes; other += out.lanes) {
      total = {total.x + of_thread[i][other].x, total.y + of_thread[i][other].y};
    }
    out.values[blockIdx.x * in.cols + col + i] = total;
  }
}

/// A block for each group. The two rows of `affine` get what each column is multiplied by, and what is then added.
__global__ void settle_groups_kernel(const __grid_constant__ GroupNormOp op, ColumnSums sums, Tensor affine) {
  begin_kernel();
  const int cols = op.in.cols / op.groups;
  const int first = static_cast<int>(blockIdx.x) * cols;
  GroupStatistics group;
  for (int index = thread_index(); index < sums.parts * cols; index += kThreads) {
    const int part = index / cols;
    const int col = first + index % cols;
    const float2 sum = sums.values[part * op.in.cols + col];
    group.add(min(sums.part_rows, op.in.rows - part * sums.part_rows), load_one(op.in, 0, col), sum.x, sum.y);
  }
  const auto total = [](double own) { return block_reduce(own, [](double x) { return warp_sum(x); }); };
  group = {total(group.count), total(group.sum), total(group.squares)};
  for (int col = first + thread_index(); col < first + cols; col += kThreads) {
    const float gain = *address<float>(op.norm.weight, 0, col) / sqrtf(group.variance() + op.norm.epsilon);
    *address<float>(affine, 0, col) = gain;
    *address<float>(affine, 1, col) = *address<float>(op.norm.bias, 0, col) - group.mean() * gain;
  }
}

template <int kWidth>
__global__ void group_norm_kernel(const __grid_constant__ GroupNormOp op, Tensor affine, Sweep sweep) {
  begin_kernel();
  sweep.for_each<kWidth>([&](int row, int col) {
    Floats<kWidth> x = load<kWidth>(op.in, row, col);
    const Floats<kWidth> gain = load<kWidth>(address<float>(affine, 0, col));
    const Floats<kWidth> offset = load<kWidth>(address<float>(affine, 1, col));
#pragma unroll
    for (int i = 0; i < kWidth; ++i) x[i] = activate(op.activation, x[i] * gain[i] + offset[i]);
    store(op.out, row, col, x);
  });
}

template <int kWidth>
void normalize_groups(const Context& context, const GroupNormOp& op) {
  constexpr int kPartsPerProcessor = 4;
  Stream& stream = context.stream;
  const Sweep sweep(op.in, kWidth);
  const int part_rows = ceil_div(op.in.rows, kPartsPerProcessor * stream.device().processors);
  const int parts = ceil_div(op.in.rows, part_rows);
  const ColumnSums sums{context.scratch.take<float2>(static_cast<size_t>(parts) * op.in.cols), parts, part_rows,
                        std::min(sweep.pieces, kThreads)};
  const Tensor affine = context.scratch.take(DType::f32, 2, op.in.cols);
  stream.launch(sum_columns_kernel<kWidth>, {dim3(parts, ceil_div(sweep.pieces, sums.lanes)), kThreads}, op.in, sums);
  stream.launch(settle_groups_kernel, {dim3(op.groups), kThreads}, op, sums, affine);
  stream.launch(group_norm_kernel<kWidth>, sweep.grid(), op, affine, sweep);
}

}  // namespace

void enqueue(const Context& context, const MapOp& op) {
  const bool packed = all_packed(op.in, op.factor, op.addend, op.out);
  const Sweep sweep(op.out, packed ? kPack : 1);
  context.stream.launch(packed ? map_kernel<kPack> : map_kernel<1>, sweep.grid(), op, sweep);
}

void enqueue(const Context& context, const GroupNormOp& op) {
  (all_packed(op.in, op.out) ? normalize_groups<kPack> : normalize_groups<1>)(context, op);
}

void gather_patches(Stream& stream, const ConvolveOp& op, int first_pixel, const Tensor& patches) {
  const bool packed = all_packed(op.in, patches);
  const Sweep sweep(patches, packed ? kPack : 1);
  stream.launch(packed ? patches_kernel<kPack> : patches_kernel<1>, sweep.grid(), op, first_pixel, patches, sweep);
}

}  // namespace impasto::cuda
