#pragma once

#include <algorithm>

#include "backend/cuda/kernels/tensor_core.cuh"
#include "backend/cuda/packed/decode.cuh"

// Decode units from shared memory straight into the fragments of tensor cores.
//
// Lane l takes the 16 columns from 16 (l % 4) on, of rows l / 4 and l / 4 + 8. That is not the order in which a
// fragment counts its columns, but the input is read in the same one, and so a lane's weights are neighbours with one
// scale.
//
// The bits of a code, moved to the right place in a 16-bit float, are its value times a tiny power of two, and are
// often subnormal. With the range of bf16 there is no need to undo that: the scale makes up for most of it, and the
// codec's kGain, which multiplies the sums, for the rest. Either way a weight is rounded once.

namespace impasto::cuda {

inline constexpr int kLaneCols = kUnitCols / 4;
inline constexpr int kLanePairs = kLaneCols / 2;

template <typename T>
inline constexpr bool kIsBf16 = std::is_same_v<T, bf16>;

/// bf16 weights are decoded to this power of two times their value.
inline constexpr int kBf16Shift = -32;

template <typename T>
__device__ uint32_t fma_pair(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  if constexpr (kIsBf16<T>) {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

template <typename T>
__device__ uint32_t multiply_pair(uint32_t a, uint32_t b) {
  return fma_pair<T>(a, b, 0x80008000);
}

constexpr uint32_t twice(uint32_t half) { return half * 0x10001; }

template <typename T>
inline constexpr int kMantissaBitsOf = kIsBf16<T> ? 7 : 10;
template <typename T>
inline constexpr int kBiasOf = kIsBf16<T> ? 127 : 15;

/// The bits of 2^exponent.
template <typename T>
constexpr uint32_t power_bits(int exponent) {
  return (exponent + kBiasOf<T>) << kMantissaBitsOf<T>;
}

/// Bytes 2 `pair` and 2 `pair` + 1 of a word, one in each half, with zeros above them or else their signs.
template <bool kSigned>
__device__ uint32_t spread_bytes(uint32_t word, int pair) {
  uint32_t result;
  const uint32_t selector = kSigned ? (pair == 0 ? 0x9180 : 0xB3A2) : (pair == 0 ? 0x4140 : 0x4342);
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(result) : "r"(word), "r"(selector));
  return result;
}

/// Consecutive codes of one row, which have 4 or 8 bits.
template <int kBits, int kPairs>
struct alignas(std::max(kBits* kPairs / 4, 4)) LaneCodes {
  uint32_t words[std::max(kBits * kPairs / 16, 1)];

  __device__ static LaneCodes load(const std::byte* unit, int row, int col) {
    auto codes =
        *reinterpret_cast<const LaneCodes*>(unit + static_cast<unsigned>(row * kUnitCols + col) * kBits / 32 * 4);
    if constexpr (kBits * kPairs < 16) codes.words[0] >>= col % kPack * 2;
    return codes;
  }

  /// A pair of 4-bit codes, 4 (pair % 2) bits up in their halves.
  __device__ uint32_t nibbles(int pair) const {
    return words[pair / 4] >> pair % 4 / 2 * 8 & twice(15 << pair % 2 * 4);
  }
};

/// For scales of type T. With kBits 0, codes have 2, 3, 5 or 6 bits.
template <typename T, int kBits>
struct AffineCodec {
  using Type = T;
  static constexpr bool kMayRoundInput = false;
  static constexpr int kLeastUnitBytes = (kBits == 0 ? 2 : kBits) * 128;
  static constexpr int kMostUnitBytes = (kBits == 0 ? 6 : kBits) * 128 + 256;
  static constexpr float kGain = kIsBf16<T> ? kPowerOfTwo<-kBf16Shift> : 1;

  template <int kPairs>
  __device__ static void decode(const Segment& segment, const std::byte* unit, int row, int col,
                                uint32_t (&pairs)[kPairs]) {
    load_integers(segment, unit, row, col, pairs);
    uint32_t line = load_scale<uint32_t>(segment, unit, row, col);
    constexpr int kLeastExponent = 1 - kBiasOf<T> - kMantissaBitsOf<T>;
    if constexpr (kIsBf16<T>) {
      line = multiply_pair<T>(line, power_bits<T>(kBf16Shift - kLeastExponent) | power_bits<T>(kBf16Shift) << 16);
    }
    const uint32_t scale = __byte_perm(line, 0, 0x1010);
    const uint32_t bias = __byte_perm(line, 0, 0x3232);
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const int shift = kBits == 4 ? i % 2 * 4 : 0;
      const uint32_t down = twice(power_bits<T>(-shift));
      if constexpr (kIsBf16<T>) {
        pairs[i] = fma_pair<T>(pairs[i], shift == 0 ? scale : multiply_pair<T>(scale, down), bias);
      } else {
        // The last place of 1024 is 1.
        const uint32_t whole =
            fma_pair<T>(pairs[i] | twice(power_bits<T>(10)), down, twice(0x8000 | power_bits<T>(10 - shift)));
        pairs[i] = fma_pair<T>(whole, scale, bias);
      }
    }
  }

 private:
  template <int kPairs>
  __device__ static void load_integers(const Segment& segment, const std::byte* unit, int row, int col,
                                       uint32_t (&pairs)[kPairs]) {
    if constexpr (kBits == 0) {
      const int bits = segment.format.bits;
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        const uint64_t codes = load_codes(unit, ((row * kUnitCols + col) / kPack + i / 4) * bits);
        const auto both = static_cast<uint32_t>(codes >> (i % 4 * 2 + (kPairs < 4 ? col % kPack : 0)) * bits);
        pairs[i] = __byte_perm(both, both << (16 - bits), 0x7610) & twice((1 << bits) - 1);
      }
    } else {
      const auto codes = LaneCodes<kBits, kPairs>::load(unit, row, col);
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        pairs[i] = kBits == 4 ? codes.nibbles(i) : spread_bytes<false>(codes.words[i / 2], i % 2);
      }
    }
  }
};

/// mxfp4 and nvfp4.
template <typename T>
struct E2m1Codec {
  using Type = T;
  static constexpr bool kMayRoundInput = true;
  static constexpr int kLeastUnitBytes = 512;
  static constexpr int kMostUnitBytes = 512 + 64;
  static constexpr float kGain = kIsBf16<T> ? kPowerOfTwo<-kBf16Shift> : 1;

  template <int kPairs>
  __device__ static void decode(const Segment& segment, const std::byte* unit, int row, int col,
                                uint32_t (&pairs)[kPairs]) {
    constexpr int kMissing = kBiasOf<T> - E2m1::kBias;
    constexpr int kPlace = kMantissaBitsOf<T> - E2m1::kMantissaBits;
    constexpr uint32_t kMask = twice(0x8000 | E2m1::kMagnitudeMask << kPlace);
    const auto codes = LaneCodes<4, kPairs>::load(unit, row, col);
    const float scale =
        load_byte_scale(segment, unit, row, col) * kPowerOfTwo < kIsBf16<T> ? kMissing + kBf16Shift : 0 > ;
    const uint32_t scales = pack_pair<T>(scale, scale);
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      // One copy of the code brings the sign, and one the magnitude. In bf16 they lie apart, so a product makes both.
      const uint32_t sign = 1 << (12 - i % 2 * 4);
      const uint32_t magnitude = 1 << (kPlace - i % 2 * 4);
      const uint32_t x = codes.nibbles(i);
      const uint32_t value = kIsBf16<T>
                                 ? x * (sign + magnitude) & kMask
                                 : multiply_pair<T>((x * sign | x * magnitude) & kMask, twice(power_bits<T>(kMissing)));
      pairs[i] = multiply_pair<T>(value, scales);
    }
  }
};

/// mxfp8 and fp8, with or without scales in the units.
template <typename T, bool kScaled>
struct E4m3Codec {
  using Type = T;
  static constexpr bool kMayRoundInput = true;
  static constexpr int kMissing = kBiasOf<T> - E4m3::kBias;
  static constexpr int kLeastUnitBytes = 1024;
  static constexpr int kMostUnitBytes = kScaled ? 1024 + 256 : 1024;
  static constexpr float kGain = kPowerOfTwo < kIsBf16<T> ? -kBf16Shift : kScaled ? 0 : kMissing > ;

  template <int kPairs>
  __device__ static void decode(const Segment& segment, const std::byte* unit, int row, int col,
                                uint32_t (&pairs)[kPairs]) {
    constexpr int kPlace = kMantissaBitsOf<T> - E4m3::kMantissaBits;
    constexpr int kExponent = kMissing + (kIsBf16<T> ? kBf16Shift : 0);
    const auto codes = LaneCodes<8, kPairs>::load(unit, row, col);
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      pairs[i] =
          spread_bytes<true>(codes.words[i / 2], i % 2) << kPlace & twice(0x8000 | E4m3::kMagnitudeMask << kPlace);
    }
    if constexpr (kScaled) {
      // A float32 scale takes two numbers of type T.
      const float scale = load_float_scale(segment, unit, row, col) * kPowerOfTwo<kExponent>;
      const uint32_t high = pack_pair<T>(scale, scale);
      const float rest = scale - unpack_pair<T>(high).x;
      const uint32_t low = pack_pair<T>(rest, rest);
#pragma unroll
      for (uint32_t& pair : pairs) pair = fma_pair<T>(pair, high, multiply_pair<T>(pair, low));
    } else if constexpr (kIsBf16<T>) {
#pragma unroll
      for (uint32_t& pair : pairs) pair = multiply_pair<T>(pair, twice(power_bits<T>(kExponent)));
    }
  }
};

/// Through float32, for scales of another type than T and for groups of 8.
template <typename T>
struct GeneralCodec {
  using Type = T;
  static constexpr bool kMayRoundInput = true;
  static constexpr int kLeastUnitBytes = 256;
  static constexpr int kMostUnitBytes = 1024 + 1024;
  static constexpr float kGain = 1;

  template <int kPairs>
  __device__ static void decode(const Segment& segment, const std::byte* unit, int row, int col,
                                uint32_t (&pairs)[kPairs]) {
#pragma unroll
    for (int i = 0; i < 2 * kPairs; i += kPack) {
      const Floats<kPack> x = decode_pack(segment, unit, kLineBytes, row, col + i);
#pragma unroll
      for (int j = 0; j < kPack; j += 2) pairs[(i + j) / 2] = pack_pair<T>(x[j], x[j + 1]);
    }
  }
};

/// Calls `use` with the codec for a segment in a back end of a 16-bit type.
template <typename Use>
auto with_codec(DType dtype, const Segment& segment, Use use) {
  const auto choose = [&]<typename T>() {
    const WeightFormat& format = segment.format;
    const bool is_affine = format.scheme == Scheme::affine;
    if (1 << segment.span_shift < kLaneCols || (is_affine && (format.dtype != dtype || format.bits == 7))) {
      return use(GeneralCodec<T>{});
    }
    if (is_affine) {
      return format.bits == 4   ? use(AffineCodec<T, 4>{})
             : format.bits == 8 ? use(AffineCodec<T, 8>{})
                                : use(AffineCodec<T, 0>{});
    }
    if (format.bits == 4) return use(E2m1Codec<T>{});
    return segment.scale_kind == ScaleKind::none ? use(E4m3Codec<T, false>{}) : use(E4m3Codec<T, true>{});
  };
  return dtype == DType::bf16 ? choose.template operator()<bf16>() : choose.template operator()<f16>();
}

/// The four fragments of a unit, each for 16 of its columns.
struct UnitFragments {
  uint4 parts[4];
};

/// From the lane's row of each half, which may be in different units.
template <typename Codec>
__device__ UnitFragments decode_halves(const Segment& segment, const std::byte* upper_unit, int upper_row,
                                       const std::byte* lower_unit, int lower_row) {
  uint32_t upper[kLanePairs];
  uint32_t lower[kLanePairs];
  Codec::decode(segment, upper_unit, upper_row, lane_index() % 4 * kLaneCols, upper);
  Codec::decode(segment, lower_unit, lower_row, lane_index() % 4 * kLaneCols, lower);
  UnitFragments fragments;
#pragma unroll
  for (int i = 0; i < 4; ++i) fragments.parts[i] = {upper[2 * i], lower[2 * i], upper[2 * i + 1], lower[2 * i + 1]};
  return fragments;
}

template <typename Codec>
__device__ UnitFragments decode_unit(const Segment& segment, const std::byte* unit) {
  return decode_halves<Codec>(segment, unit, lane_index() / 4, unit, lane_index() / 4 + 8);
}

/// Half of a unit times eight input rows. `in` is the lane's pack of input row l / 4 for that half.
template <typename T>
__device__ void multiply_half(float (&sums)[4], const UnitFragments& weights, int half, uint4 in) {
  multiply_add<T>(sums, weights.parts[2 * half], in.x, in.y);
  multiply_add<T>(sums, weights.parts[2 * half + 1], in.z, in.w);
}

/// The units that a warp copies at a time.
inline constexpr int kStepUnits = 2;

/// A lane's part in copying a strip, a step at a time. After an odd number of units, the last step takes one from
/// elsewhere, which is harmless beside the zeros that pad the input.
template <typename Codec>
class UnitSource {
 public:
  __device__ UnitSource(const Segment& segment, int strip, int unit)
      : source_(segment.unit(strip, unit) + lane_index() / kLineLanes * segment.line_stride +
                lane_index() % kLineLanes * kPackBytes) {
    asm("" : "+l"(source_));  // Or the compiler would work it out again for every copy.
  }

  __device__ void advance(int64_t bytes) { source_ += bytes; }

  /// `target` is the lane's first pack.
  __device__ void copy(const Segment& segment, uint32_t target, uint64_t policy) const {
#pragma unroll
    for (int turn = 0; turn * kTurnBytes < kStepUnits * Codec::kMostUnitBytes; ++turn) {
      if constexpr (std::is_same_v<Codec, E4m3Codec<typename Codec::Type, false>>) {  // It may be row-major.
        const int offset = turn / 2 * segment.unit_stride + turn % 2 * (kTurnBytes / kLineBytes) * segment.line_stride;
        copy_async(target + turn * kTurnBytes, source_ + offset, true, policy);
      } else if (turn * kTurnBytes < kStepUnits * Codec::kLeastUnitBytes ||
                 lane_index() * kPackBytes < kStepUnits * segment.unit_bytes - turn * kTurnBytes) {
        copy_async(target + turn * kTurnBytes, source_ + turn * kTurnBytes, true, policy);
      }
    }
  }

 private:
  static constexpr int kLineLanes = kLineBytes / kPackBytes;
  static constexpr int kTurnBytes = kWarp * kPackBytes;

  const std::byte* source_;
};

}  // namespace impasto::cuda
