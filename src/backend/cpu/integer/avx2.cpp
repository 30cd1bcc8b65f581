#ifdef __x86_64__
#include "backend/cpu/integer/prelude.hpp"

HWY_PUSH_ATTRIBUTES("avx2,fma,f16c,bmi2")
#include "backend/cpu/integer/products.hpp"
#include "backend/cpu/integer/vectors256.hpp"

// AVX2 multiplies bytes in pairs, and saturates each pair's sum at 16 bits, which two codes of 255 times two inputs of
// 127 would pass. So the inputs' scale is chosen for the sum of a pair to stay within 128 as well. That costs a third
// of a bit on Gaussian inputs and nothing beside an outlier, and is a third faster than the exact ways around it.

namespace impasto::cpu {
namespace {

struct Avx2 : Vectors256 {
  static constexpr bool kHasShortSums = true;

  static HWY_INLINE Ints pairs_of(Ints codes, Ints x) { return ints(_mm256_maddubs_epi16(raw(codes), raw(x))); }
  static HWY_INLINE Ints widen(Ints pairs) { return ints(_mm256_madd_epi16(raw(pairs), _mm256_set1_epi16(1))); }
  static HWY_INLINE Ints add_pairs(Ints sums, Ints codes, Ints x) {
    asm volatile("vpaddw %1, %0, %0" : "+x"(sums) : "x"(pairs_of(codes, x)));
    return sums;
  }
  static HWY_INLINE Ints add_quads(Ints sums, Ints codes, Ints x) {
    asm volatile("vpaddd %1, %0, %0" : "+x"(sums) : "x"(widen(pairs_of(codes, x))));
    return sums;
  }
};

using Ints = Avx2::Ints;
using Floats = Avx2::Floats;

/// Compares the bits, by which a NaN is the greatest, so that it reaches the scale and the results.
HWY_INLINE Ints greater_magnitude(Ints magnitude, Floats x) {
  return Avx2::ints(_mm256_max_epi32(Avx2::raw(magnitude), Avx2::raw(reinterpret_cast<Ints>(x) & INT32_MAX)));
}

template <bool LimitsPairs>
HWY_INLINE float greatest_magnitude(const float* in, int count) {
  Ints greatest = Ints{} + std::bit_cast<int32_t>(0x1p-100F);  // Its reciprocal is finite.
  for (int i = 0; i < count; i += Avx2::kLanes) {
    const auto x = load_vector<Floats>(in + i);
    greatest = greater_magnitude(greatest, x);
    if constexpr (LimitsPairs)
      greatest = greater_magnitude(greatest, x + _mm256_permute_ps(x, _MM_SHUFFLE(2, 3, 0, 1)));
  }
  __m128i half =
      _mm_max_epi32(_mm256_castsi256_si128(Avx2::raw(greatest)), _mm256_extracti128_si256(Avx2::raw(greatest), 1));
  half = _mm_max_epi32(half, _mm_shuffle_epi32(half, _MM_SHUFFLE(1, 0, 3, 2)));
  return std::bit_cast<float>(std::max(_mm_cvtsi128_si32(half), _mm_extract_epi32(half, 1)));
}

HWY_INLINE __m128i round_to_shorts(const float* in, float factor) {
  const __m256i words = _mm256_cvtps_epi32(load_vector<Floats>(in) * factor);
  return _mm_packs_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
}

template <bool LimitsPairs>
void round_row(const float* in, int cols, int step, std::byte* out) {
  std::byte* scales = out + cols;
  for (int first = 0; first < cols; first += step, scales += sizeof(StepScale)) {
    const float greatest = greatest_magnitude<LimitsPairs>(in + first, step);
    __m128i sums = _mm_setzero_si128();
    for (int i = first; i < first + step; i += 2 * Avx2::kLanes) {
      const __m128i codes = _mm_packs_epi16(round_to_shorts(in + i, 127 / greatest),
                                            round_to_shorts(in + i + Avx2::kLanes, 127 / greatest));
      store_vector(codes, out + i);
      // Only unsigned bytes can be summed in one instruction, so each is taken 128 higher.
      sums = _mm_add_epi64(sums, _mm_sad_epu8(_mm_xor_si128(codes, _mm_set1_epi8(INT8_MIN)), _mm_setzero_si128()));
    }
    const int sum = _mm_cvtsi128_si32(sums) + _mm_extract_epi32(sums, 2) - 128 * step;
    const StepScale scale = {greatest / 127, greatest / 127 * static_cast<float>(sum)};
    std::memcpy(scales, &scale, sizeof scale);
  }
}

}  // namespace
}  // namespace impasto::cpu
HWY_POP_ATTRIBUTES

namespace impasto::cpu {

void round_row_fully(const float* in, int cols, int step, std::byte* out) { round_row<false>(in, cols, step, out); }

const IntegerKernels kAvx2Kernels = {round_row<true>, multiply_in_16_registers<Avx2>};

}  // namespace impasto::cpu
#endif
