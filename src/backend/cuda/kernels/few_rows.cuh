#pragma once

#include <algorithm>

#include "backend/cuda/kernels/tensor_core.cuh"

// What the kernels for a few rows share, whatever the form of their weights: the input is staged in shared memory, and
// each warp multiplies some of its columns by a tile of weight rows.

namespace impasto::cuda::few_rows {

inline constexpr int kMostRows = 8;
inline constexpr int kWarps = 8;
inline constexpr int kThreads = kWarps * kWarp;
inline constexpr int kTileRows = 16;

/// Where things are in a block's shared memory. The rings of weights come first.
struct Layout {
  int steps;       ///< Per tile.
  int input_cols;  ///< Whole steps, and one pack more to spread the rows over the banks.
  int input;       ///< The input rows, in the activation type.
  int sums;        ///< For each warp, some slots of one float for each tile row.
  int squares;     ///< Per warp, of the input that it staged, and room for one more such figure.
  int bytes;

  Layout(const Tensor& in, int step_cols, int ring_bytes, int slots)
      : steps(ceil_div(in.cols, step_cols)),
        input_cols(steps * step_cols + kPack),
        input(ring_bytes),
        sums(input + std::min(in.rows, kMostRows) * input_cols * 2),
        squares(sums + kWarps * slots * kTileRows * 4),
        bytes(squares + 2 * kWarps * 4) {}
};

/// Whether stage_input() can take the operation's input, norm included.
inline bool can_stage(const Device& device, const LinearOp& op, DType dtype, const Layout& layout) {
  if (dtype == DType::f32 || op.in.rows < 1 || op.in.rows > kMostRows) return false;
  // Rows are rounded before they are scaled down, and only bf16 has the range for that.
  if (op.norm.enabled && (dtype != DType::bf16 || op.norm.centered || op.norm.bias)) return false;
  return all_packed(op.in, op.norm.weight) && static_cast<size_t>(layout.bytes) <= device.shared_bytes;
}

/// The input row that a warp helps to stage.
__device__ inline int staged_row(int rows, int warp) {
  return warp >> (rows == 1 ? 3 : rows == 2 ? 2 : rows <= 4 ? 1 : 0);
}
__device__ inline int warps_per_input_row(int rows) { return rows == 1 ? 8 : rows == 2 ? 4 : rows <= 4 ? 2 : 1; }

/// Stages the input times the norm's weight. The norm's other factor is one number per row, and waits for the sums.
/// `observe` is shown each pack that the thread stages.
template <typename T, typename Observe>
__device__ void stage_input(const LinearOp& op, const Layout& layout, T* staged, float* squares, Observe observe) {
  const int warps = warps_per_input_row(op.in.rows);
  const int row = staged_row(op.in.rows, warp_index());
  if (row >= op.in.rows) return;
  staged += row * layout.input_cols;
  const int first = ((warp_index() & (warps - 1)) * kWarp + lane_index()) * kPack;
  const int stride = warps * kWarp * kPack;
  const int end = layout.input_cols - kPack;
  const auto put = [&](int col, uint4 values) {
    if (col < end) *reinterpret_cast<uint4*>(staged + col) = values;
    observe(values);
  };

  if (op.in.dtype != DType::f32) {
    constexpr int kBatch = 4;
    for (int start = first; start < end; start += kBatch * stride) {
      uint4 packs[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int col = start + i * stride;
        if (col < op.in.cols) packs[i] = *reinterpret_cast<const uint4*>(address<T>(op.in, row, col));
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        put(start + i * stride, packs[i]);
      }
    }
    return;
  }

  constexpr int kBatch = 2;
  float sum = 0;
  for (int start = first; start < end; start += kBatch * stride) {
    Floats<kPack> x[kBatch];
    Floats<kPack> weight[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      x[i] = load_or<kPack>(op.in, row, start + i * stride, 0);
      weight[i] = load_or<kPack>(op.norm.weight, 0, start + i * stride, 1);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        sum += x[i][j] * x[i][j];
        x[i][j] *= weight[i][j];
      }
      put(start + i * stride, pack<T>(x[i]));
    }
  }
  sum = warp_sum(sum);
  if (lane_index() == 0) squares[warp_index()] = sum;
}

/// Combines what the warps that staged a row have left, one float each.
template <typename Combine>
__device__ float combine_for_row(int rows, int row, const float* of_warp, Combine combine) {
  float result = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) result = combine(result, staged_row(rows, warp) == row ? of_warp[warp] : 0);
  return result;
}

__device__ inline float norm_gain(const LinearOp& op, const float* squares, int row) {
  if (!op.norm.enabled || row >= op.in.rows) return 1;
  const float sum = combine_for_row(op.in.rows, row, squares, [](float a, float b) { return a + b; });
  return rsqrtf(__fdividef(sum, static_cast<float>(op.in.cols)) + op.norm.epsilon);
}

__device__ inline void write_output(const LinearOp& op, int row, int output, float y, float up) {
  if (op.accumulate) {
    atomicAdd(address<float>(op.out, row, output), y);  // Nothing competes; this only saves waiting for a load.
  } else {
    store_one(op.out, row, output, activate(op.activation, y) * (op.gated ? up : 1));
  }
}

}  // namespace impasto::cuda::few_rows
