#pragma once

#include <cfloat>

#include "backend/cuda/kernels/common.cuh"
#include "core/weight_format.hpp"

// E2M1 and E4M3 with float32 arithmetic alone, which every GPU has. A code's bits, put at the border between a float's
// exponent and mantissa, are its value times a power of two, subnormal codes included.

namespace impasto::cuda {

constexpr float power_of_two(int exponent) {
  float power = 1;
  for (; exponent > 0; --exponent) power *= 2;
  for (; exponent < 0; ++exponent) power /= 2;
  return power;
}

template <int kExponent>
inline constexpr float kPowerOfTwo = power_of_two(kExponent);

inline constexpr int kFloatMantissaBits = 23;
inline constexpr int kFloatBias = 127;
inline constexpr uint32_t kFloatExponentMask = 0x7F800000;

template <int kCodeBits, int kMantissa, int kExponentBias, int kLargestValue>
struct SmallFloat {
  static constexpr int kBits = kCodeBits;
  static constexpr int kMantissaBits = kMantissa;
  static constexpr int kBias = kExponentBias;
  static constexpr float kLargest = kLargestValue;
  static constexpr uint32_t kMagnitudeMask = (1 << (kBits - 1)) - 1;

  /// Bits above the code's are ignored.
  __device__ static float decode(uint32_t code) {
    const uint32_t sign = code << (32 - kBits) & 0x80000000;
    return __uint_as_float(sign | (code & kMagnitudeMask) << kShift) * kPowerOfTwo<kFloatBias - kBias>;
  }

  /// To nearest, ties to even, and saturating.
  __device__ static float round(float x) {
    const float magnitude = fabsf(x) > kLargest ? kLargest : fabsf(x);
    const uint32_t exponent =
        max(__float_as_uint(magnitude) & kFloatExponentMask, uint32_t{kFloatBias + 1 - kBias} << kFloatMantissaBits);
    // The last place of this number is the code's.
    const float large = __uint_as_float(exponent + (kShift << kFloatMantissaBits));
    return copysignf(magnitude + large - large, x);
  }

  __device__ static uint32_t encode(float x) {
    const uint32_t bits = __float_as_uint(round(x) * kPowerOfTwo<kBias - kFloatBias>);
    return bits >> 31 << (kBits - 1) | (bits >> kShift & kMagnitudeMask);
  }

 private:
  static constexpr int kShift = kFloatMantissaBits - kMantissaBits;
};

using E2m1 = SmallFloat<4, 1, 1, 6>;
using E4m3 = SmallFloat<8, 3, 7, 448>;

__device__ inline Floats<kPack> times(Floats<kPack> x, float factor) {
#pragma unroll
  for (int i = 0; i < kPack; ++i) x[i] *= factor;
  return x;
}

__device__ inline float greatest_magnitude(const Floats<kPack>& x) {
  float greatest = 0;
#pragma unroll
  for (int i = 0; i < kPack; ++i) greatest = fmaxf(greatest, fabsf(x[i]));
  return greatest;
}

/// round_input() for a warp whose lanes hold consecutive packs of a row. Only fp8 needs the row's greatest magnitude.
__device__ inline Floats<kPack> round_pack(Scheme scheme, Floats<kPack> x, float row_greatest) {
  float scale = row_greatest / E4m3::kLargest;
  if (scheme == Scheme::nvfp4) {
    scale = E4m3::round(warp_max<WeightFormat::nvfp4().group / kPack>(greatest_magnitude(x)) / E2m1::kLargest);
  } else if (scheme == Scheme::mxfp8) {
    const float least = warp_max<WeightFormat::mxfp8().group / kPack>(greatest_magnitude(x)) / E4m3::kLargest;
    scale = __uint_as_float((__float_as_uint(least) + (1 << kFloatMantissaBits) - 1) & kFloatExponentMask);
  }
  // A division has a slow path that would keep the eight from overlapping. One correction is as good.
  const float inverse = scale < FLT_MIN ? 0 : __fdividef(1, scale);
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    const float guess = x[i] * inverse;
    x[i] = fmaf(fmaf(-guess, scale, x[i]), inverse, guess);
  }
  if (scheme == Scheme::nvfp4) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) x[i] = scale * E2m1::round(x[i]);
  } else {
#pragma unroll
    for (int i = 0; i < kPack; ++i) x[i] = scale * E4m3::round(x[i]);
  }
  return x;
}

}  // namespace impasto::cuda
