#pragma once

#include "backend/cuda/packed/layout.hpp"
#include "backend/cuda/packed/small_floats.cuh"

// Decodes any format to float32, a pack at a time. Rows and columns count from the corner of the unit, which may be in
// shared memory.

namespace impasto::cuda {

/// The codes of a pack, as a stream of bits with others above it. They never reach into a third word.
__device__ inline uint64_t load_codes(const std::byte* unit, int offset) {
  const auto* words = reinterpret_cast<const uint32_t*>(unit + (offset & ~3));
  return (uint64_t{words[1]} << 32 | words[0]) >> 8 * (offset & 3);
}

template <typename Stored>
__device__ Stored load_scale(const Segment& segment, const std::byte* unit, int row, int col) {
  return reinterpret_cast<const Stored*>(unit + segment.unit_code_bytes())[segment.scale_index(row, col)];
}

/// For either kind of one byte, with no branch.
__device__ inline float load_byte_scale(const Segment& segment, const std::byte* unit, int row, int col) {
  const bool is_e8m0 = segment.scale_kind == ScaleKind::e8m0;
  const auto code = static_cast<uint32_t>(int{load_scale<int8_t>(segment, unit, row, col)});
  const uint32_t bits = code << (kFloatMantissaBits - (is_e8m0 ? 0 : E4m3::kMantissaBits));
  return __uint_as_float(bits & (is_e8m0 ? kFloatExponentMask : 0x87F00000)) *
         (is_e8m0 ? 1 : kPowerOfTwo<kFloatBias - E4m3::kBias>);
}

/// Of floating-point codes.
__device__ inline float load_float_scale(const Segment& segment, const std::byte* unit, int row, int col) {
  if (segment.scale_kind == ScaleKind::none) return 1;
  return segment.scale_kind == ScaleKind::f32 ? load_scale<float>(segment, unit, row, col)
                                              : load_byte_scale(segment, unit, row, col);
}

__device__ inline float2 load_line(const Segment& segment, const std::byte* unit, int row, int col) {
  if (segment.format.dtype == DType::f32) return load_scale<float2>(segment, unit, row, col);
  const auto pair = load_scale<uint32_t>(segment, unit, row, col);
  return segment.format.dtype == DType::bf16 ? unpack_pair<bf16>(pair) : unpack_pair<f16>(pair);
}

/// Without the row's factor.
__device__ inline Floats<kPack> decode_pack(const Segment& segment, const std::byte* unit, int line_stride, int row,
                                            int col) {
  const int bits = segment.format.bits;
  const uint64_t codes = load_codes(unit, segment.code_offset(row, col, line_stride));
  Floats<kPack> x;
  if (segment.scale_kind == ScaleKind::line) {
    const float2 line = load_line(segment, unit, row, col);
    constexpr float kLeastWhole = kPowerOfTwo<kFloatMantissaBits>;  // Converting an integer outright is slow.
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const auto code = static_cast<uint32_t>(codes >> (bits == 4 ? nibble_of(i) : i) * bits) & ((1 << bits) - 1);
      x[i] = __fmul_rn(line.x, __uint_as_float(code | __float_as_uint(kLeastWhole)) - kLeastWhole) +
             line.y;  // Not fused, as in decode_row().
    }
    return x;
  }
  const float scale = load_float_scale(segment, unit, row, col);
  if (bits == 4) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) x[i] = scale * E2m1::decode(codes >> 4 * nibble_of(i));
  } else {
#pragma unroll
    for (int i = 0; i < kPack; ++i) x[i] = scale * E4m3::decode(codes >> 8 * i);
  }
  return x;
}

}  // namespace impasto::cuda
