#pragma once

// What AVX2 and AVX-VNNI share. Included after products.hpp, with the same compiler options.

namespace impasto::cpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header): each file compiles it for its own instruction set.

struct Vectors256 {
  using Ints = int32_t __attribute__((vector_size(32)));
  using Floats = float __attribute__((vector_size(32)));
  static constexpr int kLanes = 8;
  static constexpr int kLookahead = 640;

  static HWY_INLINE __m256i raw(Ints ints) { return reinterpret_cast<__m256i>(ints); }
  static HWY_INLINE Ints ints(__m256i raw) { return reinterpret_cast<Ints>(raw); }

  static HWY_INLINE Floats splat(float value) { return _mm256_set1_ps(value); }
  static HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  static HWY_INLINE Floats gather(const float* table, Ints indices) {
    return _mm256_i32gather_ps(table, raw(indices), 4);
  }
  static HWY_INLINE Ints look_up(__m128i table, Ints bytes) {
    return ints(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(table), raw(bytes)));
  }
  static HWY_INLINE Ints load_bytes(const std::byte* from) { return ints(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))); }
  static HWY_INLINE Floats load_bfloat16(const std::byte* from) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_vector<__m128i>(from)), 16));
  }
  static HWY_INLINE Floats load_float16(const std::byte* from) { return _mm256_cvtph_ps(load_vector<__m128i>(from)); }
};

/// Sixteen registers hold the sums of one row and several panels, which are then several streams from memory, or those
/// of several rows and one panel.
template <typename Isa>
void multiply_in_16_registers(const RoundedRows& in, const Panels& panels, Rows out) {
  if (in.rows == 1) {
    multiply_all_panels<Isa, VectorTiles<Isa, 1>, kTilePanels>(in, panels, out);
  } else {
    multiply_all_panels<Isa, VectorTiles<Isa, kTileRows>, 1>(in, panels, out);
  }
}

}  // namespace
}  // namespace impasto::cpu
