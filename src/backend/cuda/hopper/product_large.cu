// The two blocks of a cluster take different input rows and the same weights, of which each fetches half for both.
//
// Here input rows are the `a` of wgmma. So a thread's sums are neighbours in rows of the output, with each gate beside
// its own up value, and results go from registers straight to memory while the next tile's operands arrive.

#include <algorithm>

#include "backend/cuda/hopper/product_large.hpp"
#include "backend/cuda/hopper/tma.cuh"
#include "backend/cuda/hopper/wgmma.cuh"

namespace impasto::cuda {
namespace {

constexpr int kBlocks = 2;
constexpr int kHalfRows = kLargeTileRows / kBlocks;
constexpr int kHalfBytes = kHalfRows * kTileRowBytes;
constexpr int kStepCols = kTileRowBytes / 2;
constexpr int kStages = 4;
constexpr int kMultipliers = 2 * kWarpgroup;
constexpr int kThreads = kMultipliers + kWarpgroup;
constexpr int kSums = kLargeTileRows / 2;
/// Four lanes hold this many columns of a row, two of each eight.
constexpr int kRunCols = 4 * kPack;

struct alignas(kTileAlignment) Ring {
  std::byte input[kStages][kHalfBytes];
  std::byte weights[kStages][kBlocks * kHalfBytes];
  Barrier filled[kStages];
  Barrier emptied[kStages];  ///< By the warps of both blocks.
};

/// The input is cut into bands that stay in L2 while all weights pass by.
struct BandedGrid {
  int row_tiles;
  int output_tiles;
  int band_tiles;
  int steps;

  /// Calls work(first_row, output_tile) for each tile of the block's.
  template <typename Work>
  __device__ void for_each_tile(Work work) const {
    for (int index = blockIdx.x / kBlocks; index < row_tiles * output_tiles; index += gridDim.x / kBlocks) {
      const int first = index / (band_tiles * output_tiles) * band_tiles;
      const int within = index - first * output_tiles;
      const int height = min(band_tiles, row_tiles - first);
      work((first + within % height) * kLargeTileRows + static_cast<int>(blockIdx.x % kBlocks) * kHalfRows,
           within / height);
    }
  }
};

/// To the same place in both blocks, and towards the barrier of each.
__device__ void load_tile_for_both(uint32_t target, const TensorMap& map, int x, int y, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(target),
      "l"(&map), "r"(x), "r"(y), "r"(barrier.address()), "h"(uint16_t{0b11})
      : "memory");
}

template <typename T>
__device__ void multiply(Ring& ring, RingPosition& at, int steps, float (&sums)[kSums]) {
  const uint32_t own_rows = warpgroup_index() * kWgmmaRows * kTileRowBytes;
  const auto release = [&](int stage) {
    if (lane_index() < kBlocks) ring.emptied[stage].arrive_in(lane_index());
  };
  int previous = 0;
#pragma unroll 1
  for (int step = 0; step < steps; ++step, at.advance(kStages)) {
    const Operand input = Operand::of_rows(shared_address(ring.input[at.stage]) + own_rows);
    const Operand weights = Operand::of_rows(shared_address(ring.weights[at.stage]));
    ring.filled[at.stage].wait(at.parity);
    begin_products();
#pragma unroll
    for (int byte = 0; byte < kTileRowBytes; byte += kWgmmaDepthBytes) {
      Wgmma<T, kLargeTileRows>::multiply(sums, input + byte, weights + byte, byte > 0 || step > 0);
    }
    commit_products();
    await_products<1>();
    if (step > 0) release(previous);
    previous = at.stage;
  }
  await_products<0>();
  pin(sums);
  release(previous);
}

/// The column of a tile that a thread's sum belongs to.
__device__ int col_of(int sum) { return sum / 4 * 8 + lane_index() % 4 * 2 + sum % 2; }

/// To the kCount sums from `first` on, which are of the outputs from `first_col` on.
template <int kCount>
__device__ void add_bias(float* first, const float* bias, int first_col, int cols) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) first[i] += __ldg(bias + min(first_col + col_of(i), cols - 1));
}

template <Activation kActivation, int kCount>
__device__ void activate_all(float (&sums)[kSums]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sums[i] = activate(kActivation, sums[i]);
}

template <typename T, int kCount>
__device__ void write(const LinearOp& op, bool is_packed, const float (&sums)[kSums], int first_row, int first_col) {
  const int upper_row = first_row + warp_index() * 16 + lane_index() / 4;
  const auto for_each_pair = [&]<typename Out>(Out, auto put) {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      const int row = upper_row + i / 2 % 2 * 8;
      const int col = first_col + col_of(i);
      if (row < op.out.rows && col < op.out.cols) put(address<Out>(op.out, row, col), sums[i], sums[i + 1]);
    }
  };
  if (op.accumulate) {
    // Nothing competes; the atomic only saves waiting for a load.
    for_each_pair(float{}, [](float* target, float x, float y) {
#if CUDART_VERSION >= 12010
      atomicAdd(reinterpret_cast<float2*>(target), {x, y});
#else
      atomicAdd(target, x);
      atomicAdd(target + 1, y);
#endif
    });
  } else if (op.out.dtype == DType::f32) {
    for_each_pair(float{}, [](float* target, float x, float y) { *reinterpret_cast<float2*>(target) = {x, y}; });
  } else if (!is_packed) {
    for_each_pair(T{}, [](T* target, float x, float y) { *reinterpret_cast<uint32_t*>(target) = pack_pair<T>(x, y); });
  } else {
#pragma unroll
    for (int run = 0; run < 2 * kCount / kRunCols; ++run) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float* first = &sums[run * kRunCols / 2 + 2 * half];
        const auto pair = [&](int i) { return pack_pair<T>(first[4 * i], first[4 * i + 1]); };
        const uint4 own = transpose_quad({pair(0), pair(1), pair(2), pair(3)});
        const int row = upper_row + half * 8;
        const int col = first_col + run * kRunCols + lane_index() % 4 * kPack;
        if (row < op.out.rows && col < op.out.cols) *reinterpret_cast<uint4*>(address<T>(op.out, row, col)) = own;
      }
    }
  }
}

/// In a gated tile, the first half of the weights are gate rows and the second their up rows.
template <typename T, bool kGated>
__device__ void finish(const LinearOp& op, bool is_packed, float (&sums)[kSums], int first_row, int output_tile) {
  constexpr int kCount = kGated ? kSums / 2 : kSums;
  const int first_col = output_tile * 2 * kCount;
  if (const auto* bias = static_cast<const float*>(op.bias.data)) {
    add_bias<kCount>(sums, bias, first_col, op.out.cols);
    if constexpr (kGated) add_bias<kCount>(sums + kCount, bias + op.out.cols, first_col, op.out.cols);
  }
  if (op.activation == Activation::silu) activate_all<Activation::silu, kCount>(sums);
  if (op.activation == Activation::gelu_tanh) activate_all<Activation::gelu_tanh, kCount>(sums);
  if constexpr (kGated) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] *= sums[kCount + i];
  }
  write<T, kCount>(op, is_packed, sums, first_row, first_col);
}

template <typename T, bool kGated>
__global__ void __launch_bounds__(kThreads, 1)
    large_kernel(const __grid_constant__ TensorMap input_map, const __grid_constant__ TensorMap weight_map,
                 const __grid_constant__ LinearOp op, BandedGrid grid, bool is_packed) {
  Ring& ring = aligned_shared<Ring>();
  let_next_start();
  if (thread_index() < kStages) {
    ring.filled[thread_index()].init(1);
    ring.emptied[thread_index()].init(kBlocks * kMultipliers / kWarp);
    publish_barriers();
  }
  sync_cluster();
  await_inputs();
  RingPosition at;
  if (warpgroup_index() < kMultipliers / kWarpgroup) {
    grow_registers<232>();
    grid.for_each_tile([&](int first_row, int output_tile) {
      float sums[kSums];
      multiply<T>(ring, at, grid.steps, sums);
      finish<T, kGated>(op, is_packed, sums, first_row, output_tile);
    });
    return;
  }
  shrink_registers<40>();
  if (thread_index() != kMultipliers) return;
  const int half = static_cast<int>(blockIdx.x % kBlocks);
  grid.for_each_tile([&](int first_row, int output_tile) {
    const int weight_row =
        kGated ? output_tile * kHalfRows + half * op.out.cols : output_tile * kLargeTileRows + half * kHalfRows;
    for (int col = 0; col < grid.steps * kStepCols; col += kStepCols, at.advance(kStages)) {
      Barrier& filled = ring.filled[at.stage];
      ring.emptied[at.stage].wait(at.parity ^ 1);
      filled.arrive_and_expect((1 + kBlocks) * kHalfBytes);
      load_tile(shared_address(ring.input[at.stage]), input_map, col, first_row, filled);
      load_tile_for_both(shared_address(ring.weights[at.stage]) + half * kHalfBytes, weight_map, col, weight_row,
                         filled);
    }
  });
  // The block must outlast the other's arrivals at its barriers.
  for (int stage = 0; stage < kStages; ++stage, at.advance(kStages)) ring.emptied[at.stage].wait(at.parity ^ 1);
}

TensorMap map_of(const Tensor& rows) {
  const size_t size = size_of(rows.dtype);
  return make_tensor_map(rows.data, size,
                         {{static_cast<size_t>(rows.cols), 0, kStepCols},
                          {static_cast<size_t>(rows.rows), rows.stride * size, kHalfRows}});
}

template <typename T>
auto kernel_for(const LinearOp& op) {
  return op.gated ? large_kernel<T, true> : large_kernel<T, false>;
}

}  // namespace

void multiply_large(Stream& stream, const LinearOp& op, const Tensor& weights) {
  constexpr size_t kBandBytes = size_t{16} << 20;
  constexpr int kLeastBandTiles = 8;
  const int row_tiles = ceil_div(op.in.rows, kLargeTileRows);
  const int most_tiles = std::max(static_cast<int>(kBandBytes / kLargeTileRows / op.in.row_bytes()), kLeastBandTiles);
  const BandedGrid grid{row_tiles, ceil_div(weights.rows, kLargeTileRows),
                        ceil_div(row_tiles, ceil_div(row_tiles, most_tiles)), ceil_div(op.in.cols, kStepCols)};
  const Grid blocks{dim3(stream.device().processors / kBlocks * kBlocks), kThreads, sizeof(Ring) + kTileAlignment,
                    kBlocks};
  stream.launch(op.in.dtype == DType::bf16 ? kernel_for<bf16>(op) : kernel_for<f16>(op), blocks, map_of(op.in),
                map_of(weights), op, grid, is_packed(op.out));
}

}  // namespace impasto::cuda
