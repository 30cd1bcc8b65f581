#pragma once

#include <cuda_fp8.h>

#include "backend/cuda/factor.hpp"
#include "backend/cuda/kernels/common.cuh"

// Rounding rows to fp8, as round_input() defines it.

namespace impasto::cuda {

inline constexpr float kGreatestE4m3 = 448;

__device__ inline float greatest_magnitude(const Floats<kPack>& x) {
  float greatest = 0;
#pragma unroll
  for (int i = 0; i < kPack; ++i) greatest = fmaxf(greatest, fabsf(x[i]));
  return greatest;
}

/// `greatest` is the greatest magnitude in the row.
__device__ inline void store_codes(const Tensor& codes, int row, int col, const Floats<kPack>& x, float greatest) {
  const float factor = kGreatestE4m3 * __frcp_rn(fmaxf(greatest, 1e-30F));
  const auto pair = [&](int i) -> uint32_t {
    return __nv_cvt_float2_to_fp8x2({x[i] * factor, x[i + 1] * factor}, __NV_SATFINITE, __NV_E4M3);
  };
  *reinterpret_cast<uint2*>(address<uint8_t>(codes, row, col)) = {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
}

/// Each kLanes lanes of a warp round a packed 16-bit row, or with a negative `row` none. They read it twice, past L1.
template <int kLanes>
__device__ void round_row(const Tensor& in, const Factor& out, int row) {
  constexpr int kBatch = 6;  // These loads are in flight together.
  const auto for_each_pack = [&](auto use) {
#pragma unroll 1
    for (int first = lane_index() % kLanes * kPack; first < in.cols && row >= 0; first += kBatch * kLanes * kPack) {
      uint4 packs[kBatch] = {};
#pragma unroll
      for (int i = 0, col = first; i < kBatch; ++i, col += kLanes * kPack) {
        if (col < in.cols) packs[i] = __ldcg(reinterpret_cast<const uint4*>(address<bf16>(in, row, col)));
      }
#pragma unroll
      for (int i = 0, col = first; i < kBatch; ++i, col += kLanes * kPack) {
        if (col < in.cols) use(in.dtype == DType::bf16 ? unpack<bf16>(packs[i]) : unpack<f16>(packs[i]), col);
      }
    }
  };
  float greatest = 0;
  for_each_pack([&](const Floats<kPack>& x, int) { greatest = fmaxf(greatest, greatest_magnitude(x)); });
  greatest = warp_max<kLanes>(greatest);
  for_each_pack([&](const Floats<kPack>& x, int col) { store_codes(out.values, row, col, x, greatest); });
  if (row >= 0 && lane_index() % kLanes == 0) out.scales[row] = greatest / kGreatestE4m3;
}

}  // namespace impasto::cuda
