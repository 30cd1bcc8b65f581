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
  int sums;        ///< [2][warp][input row][tile row], for two tiles in turn.
  int squares;     ///< Per warp, of the input that it staged.
  int bytes;

  Layout(const Tensor& in, int step_cols, int ring_bytes)
      : steps(ceil_div(in.cols, step_cols)),
        input_cols(steps * step_cols + kPack),
        input(ring_bytes),
        sums(input + std::min(in.rows, kMostRows) * input_cols * 2),
        squares(sums + 2 * kWarps * std::min(in.rows, kMostRows) * kTileRows * 4),
        bytes(squares + kWarps * 4) {}
};

/// Whether stage_input() can take the operation's input, norm included.
inline bool can_stage(const Device& device, const LinearOp& op, DType dtype, const Layout& layout) {
  if (dtype == DType::f32 || op.in.rows < 1 || op.in.rows > kMostRows) return false;
  // Rows are rounded before they are scaled down, and only bf16 has the range for that.
  if (op.norm.enabled && (dtype != DType::bf16 || op.norm.centered || op.norm.bias)) return false;
  return all_packed(op.in, op.norm.weight) && static_cast<size_t>(layout.bytes) <= device.shared_bytes;
}

__device__ inline int warps_per_input_row(int rows) { return rows == 1 ? 8 : rows == 2 ? 4 : rows <= 4 ? 2 : 1; }

/// Stages the input times the norm's weight. The norm's other factor is one number per row, and waits for the sums.
template <typename T>
__device__ void stage_input(const LinearOp& op, const Layout& layout, T* staged, float* squares) {
  const int warps = warps_per_input_row(op.in.rows);
  const int row = warp_index() / warps;
  if (row >= op.in.rows) return;
  staged += row * layout.input_cols;
  const int first = (warp_index() % warps * kWarp + lane_index()) * kPack;
  const int stride = warps * kWarp * kPack;
  const int end = layout.input_cols - kPack;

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
        if (start + i * stride < end) *reinterpret_cast<uint4*>(staged + start + i * stride) = packs[i];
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
      if (start + i * stride < end) store(staged + start + i * stride, x[i]);
    }
  }
  sum = warp_sum(sum);
  if (lane_index() == 0) squares[warp_index()] = sum;
}

__device__ inline float norm_gain(const LinearOp& op, const float* squares, int row) {
  if (!op.norm.enabled || row >= op.in.rows) return 1;
  const int warps = warps_per_input_row(op.in.rows);
  float sum = 0;
  for (int i = 0; i < warps; ++i) sum += squares[row * warps + i];
  return rsqrtf(sum / static_cast<float>(op.in.cols) + op.norm.epsilon);
}

/// Ends with a barrier.
__device__ inline void share_sums(const LinearOp& op, const float (&own)[4], float* sums) {
  const int rows = op.in.rows;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = lane_index() % 4 * 2 + i % 2;
    if (row < rows) sums[(warp_index() * rows + row) * kTileRows + i / 2 * 8 + lane_index() / 4] = own[i];
  }
  __syncthreads();
}

// Thread t finishes tile row t % 16 of input row t / 16.

/// The same for a whole warp.
__device__ inline bool finishes_outputs(const LinearOp& op) { return warp_index() * kWarp < op.in.rows * kTileRows; }

__device__ inline float add_shared_sums(const LinearOp& op, const float* sums) {
  const int rows = op.in.rows;
  const int row = min(thread_index() / kTileRows, rows - 1);
  float sum = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) sum += sums[(warp * rows + row) * kTileRows + thread_index() % kTileRows];
  return sum;
}

__device__ inline void write_output(const LinearOp& op, int output, float y, float up) {
  const int row = thread_index() / kTileRows;
  if (row >= op.in.rows) return;
  if (op.accumulate) {
    atomicAdd(address<float>(op.out, row, output), y);  // Nothing competes; this only saves waiting for a load.
  } else {
    store_one(op.out, row, output, activate(op.activation, y) * (op.gated ? up : 1));
  }
}

}  // namespace impasto::cuda::few_rows
