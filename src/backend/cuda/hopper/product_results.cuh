#pragma once

#include "backend/cuda/hopper/product.hpp"
#include "backend/cuda/hopper/wgmma.cuh"

namespace impasto::cuda {

inline constexpr int kMostTileWeightRows = 2 * kWgmmaRows;
inline constexpr int kTurnRows = 32;

/// Where a tile's sums change hands in shared memory, kTurnRows input rows at a time, in order to leave in whole lines.
/// Few warps do this work and nothing hides their latency, so no branch stands between a thread's rows.
struct TileResults {
  static constexpr int kNoRow = -1;

  float sums[kTurnRows][kMostTileWeightRows + 4];  ///< The padding spreads a fragment over all banks.
  float weight_scales[kMostTileWeightRows];
  float biases[kMostTileWeightRows];
  float input_scales[2 * kWarpgroup];
  int out_rows[2 * kWarpgroup];

  template <int kRows>
  __device__ void take(const float (&fragment)[kRows / 2], int first_row) {
    float* corner = &sums[lane_index() % 4 * 2][warp_index() * 16 + lane_index() / 4];
#pragma unroll
    for (int turn = 0; turn < kRows; turn += kTurnRows) {
      if (turn != first_row) continue;  // Registers cannot be indexed.
#pragma unroll
      for (int i = turn / 2; i < std::min(turn + kTurnRows, kRows) / 2; ++i) {
        corner[(i / 4 * 8 - turn + i % 2) * (kMostTileWeightRows + 4) + i / 2 % 2 * 8] = fragment[i];
      }
    }
  }

  /// A thread finishes four neighbouring outputs of four rows, or with a gate of two.
  template <bool kIsScaled>
  __device__ void write(const TiledProduct& product, int outputs, int first_output, int first_row) const {
    const int col = thread_index() * 4 & (outputs - 1);
    const int row = thread_index() * 4 >> (__ffs(outputs) - 1);
    if (first_output + col >= product.out.cols) return;
    if (product.gated) {
      Quads<2> y = read<2, kIsScaled>(first_row, row, col);
      const Quads<2> up = read<2, kIsScaled>(first_row, row, outputs + col);
      activate_all(product.activation, y);
#pragma unroll
      for (int i = 0; i < 2 * 4; ++i) y[i] *= up[i];
      store<2>(product, y, first_row + row, first_output + col);
    } else {
      Quads<4> y = read<4, kIsScaled>(first_row, row, col);
      activate_all(product.activation, y);
      store<4>(product, y, first_row + row, first_output + col);
    }
  }

 private:
  /// Four outputs of each of kCount rows, which are spread evenly over a turn.
  template <int kCount>
  using Quads = Floats<4 * kCount>;

  __device__ static Quads<1> quad_at(const float& first) {
    const float4 four = reinterpret_cast<const float4&>(first);
    return {{four.x, four.y, four.z, four.w}};
  }

  template <int kCount, bool kIsScaled>
  __device__ Quads<kCount> read(int first_row, int row, int col) const {
    const Quads<1> bias = quad_at(biases[col]);
    const Quads<1> scale = quad_at(weight_scales[col]);
    Quads<kCount> y;
#pragma unroll
    for (int i = 0; i < kCount; ++i, row += kTurnRows / kCount) {
      const Quads<1> sum = quad_at(sums[row][col]);
      const float gain = input_scales[first_row + row];
#pragma unroll
      for (int j = 0; j < 4; ++j) y[4 * i + j] = (kIsScaled ? sum[j] * scale[j] * gain : sum[j]) + bias[j];
    }
    return y;
  }

  template <int kCount>
  __device__ static void activate_all(Activation activation, Floats<kCount>& y) {
    if (activation == Activation::none) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) y[i] = activate(activation, y[i]);
  }

  template <int kCount>
  __device__ void store(const TiledProduct& product, const Quads<kCount>& y, int row, int col) const {
    int rows[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) rows[i] = out_rows[row + i * (kTurnRows / kCount)];
    const auto for_each_row = [&]<typename Out>(Out, auto put) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        Out* target = address<Out>(product.out, rows[i], col);
        if (rows[i] != kNoRow) put(target, float4{y[4 * i], y[4 * i + 1], y[4 * i + 2], y[4 * i + 3]});
      }
    };
    const auto narrow = []<typename Out>(Out* target, float4 x) {
      *reinterpret_cast<uint2*>(target) = {pack_pair<Out>(x.x, x.y), pack_pair<Out>(x.z, x.w)};
    };
    const auto add = [](auto* target, float4 x) { add_unawaited(target, x); };
    if (product.out.dtype == DType::bf16) {
      product.accumulate ? for_each_row(bf16{}, add) : for_each_row(bf16{}, narrow);
    } else if (product.out.dtype == DType::f16) {
      product.accumulate ? for_each_row(f16{}, add) : for_each_row(f16{}, narrow);
    } else if (product.accumulate) {
      for_each_row(float{}, add);
    } else {
      for_each_row(float{}, [](float* target, float4 x) { *reinterpret_cast<float4*>(target) = x; });
    }
  }

  /// Nothing competes; the atomic only saves waiting for a load.
  __device__ static void add_unawaited(float* target, float4 x) {
#if CUDART_VERSION >= 12010
    atomicAdd(reinterpret_cast<float4*>(target), x);
#else
    for (const float each : {x.x, x.y, x.z, x.w}) atomicAdd(target++, each);
#endif
  }

  __device__ static void add_unawaited(bf16* target, float4 x) {
    asm volatile("red.global.add.noftz.bf16x2 [%0], %1; red.global.add.noftz.bf16x2 [%0 + 4], %2;" ::"l"(target),
                 "r"(pack_pair<bf16>(x.x, x.y)), "r"(pack_pair<bf16>(x.z, x.w))
                 : "memory");
  }

  __device__ static void add_unawaited(f16* target, float4 x) {
    asm volatile("red.global.add.noftz.f16x2 [%0], %1; red.global.add.noftz.f16x2 [%0 + 4], %2;" ::"l"(target),
                 "r"(pack_pair<f16>(x.x, x.y)), "r"(pack_pair<f16>(x.z, x.w))
                 : "memory");
  }
};

}  // namespace impasto::cuda
