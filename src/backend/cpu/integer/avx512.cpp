#ifdef __x86_64__
#include "backend/cpu/integer/prelude.hpp"

// Compilers never use AMX unasked, so the kernels for VNNI run without it.
HWY_PUSH_ATTRIBUTES("avx2,fma,f16c,bmi2,avx512f,avx512vl,avx512dq,avx512bw,avx512vnni,amx-tile,amx-int8")
#include "backend/cpu/integer/products.hpp"

namespace impasto::cpu {
namespace {

struct Avx512 {
  using Ints = int32_t __attribute__((vector_size(64)));
  using Floats = float __attribute__((vector_size(64)));
  static constexpr int kLanes = 16;
  static constexpr int kLookahead = 2048;
  static constexpr bool kHasShortSums = false;
  /// GCC 12 warns of an uninitialized value inside the intrinsics that take no mask.
  static constexpr __mmask16 kAll = 0xFFFF;

  static HWY_INLINE __m512i raw(Ints ints) { return reinterpret_cast<__m512i>(ints); }
  static HWY_INLINE Ints ints(__m512i raw) { return reinterpret_cast<Ints>(raw); }

  static HWY_INLINE Floats splat(float value) { return _mm512_set1_ps(value); }
  static HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  static HWY_INLINE Floats gather(const float* table, Ints indices) {
    return _mm512_mask_i32gather_ps(Floats{}, kAll, raw(indices), table, 4);
  }
  static HWY_INLINE Ints look_up(__m128i table, Ints bytes) {
    return ints(_mm512_shuffle_epi8(_mm512_maskz_broadcast_i32x4(kAll, table), raw(bytes)));
  }
  static HWY_INLINE Ints load_bytes(const std::byte* from) {
    return ints(_mm512_maskz_cvtepu8_epi32(kAll, load_vector<__m128i>(from)));
  }
  static HWY_INLINE Floats load_bfloat16(const std::byte* from) {
    return reinterpret_cast<Floats>(ints(_mm512_maskz_cvtepu16_epi32(kAll, load_vector<__m256i>(from))) << 16);
  }
  static HWY_INLINE Floats load_float16(const std::byte* from) {
    return _mm512_maskz_cvtph_ps(kAll, load_vector<__m256i>(from));
  }
  static HWY_INLINE Ints add_quads(Ints sums, Ints codes, Ints x) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(x));
    return sums;
  }
};

void multiply_with_vnni(const RoundedRows& in, const Panels& panels, Rows out) {
  multiply_all_panels<Avx512, VectorTiles<Avx512, kTileRows>, kTilePanels>(in, panels, out);
}

constexpr int kAmxRows = kSpareRows + 1;

/// Tiles 0 to 2 are sums, 3 is a step of the input, and 4 to 6 are that step of each panel.
struct alignas(kCacheLine) TileShapes {
  constexpr explicit TileShapes(uint8_t step)
      : row_bytes{kCacheLine, kCacheLine, kCacheLine, step, kCacheLine, kCacheLine, kCacheLine},
        rows{kAmxRows, kAmxRows, kAmxRows, kAmxRows} {
    rows[4] = rows[5] = rows[6] = step / kQuad;
  }

  std::array<uint8_t, 16> palette{1};
  std::array<uint16_t, 16> row_bytes;
  std::array<uint8_t, 16> rows;
};

/// Each step's sums leave the tiles to be scaled, which the vector units do while the tiles work on the next step.
struct AmxTiles {
  static constexpr int kRows = kAmxRows;
  static constexpr bool kReadsNibbles = false;
  using Sums = std::array<std::array<Avx512::Ints, kRows>, kTilePanels>;

  template <int Width>
  static HWY_INLINE void start_step(const std::byte* lines, ptrdiff_t panel_bytes, Strided<const std::byte> in) {
    _tile_loadd(3, in.data, in.stride);
    _tile_zero(0);
    _tile_loadd(4, lines, kCacheLine);
    _tile_dpbsud(0, 3, 4);
    if constexpr (Width == kTilePanels) {
      _tile_zero(1);
      _tile_loadd(5, lines + panel_bytes, kCacheLine);
      _tile_dpbsud(1, 3, 5);
      _tile_zero(2);
      _tile_loadd(6, lines + 2 * panel_bytes, kCacheLine);
      _tile_dpbsud(2, 3, 6);
    }
  }

  template <int Width>
  static HWY_INLINE void store_sums(Sums& sums) {
    _tile_stored(0, sums[0].data(), kCacheLine);
    if constexpr (Width == kTilePanels) {
      _tile_stored(1, sums[1].data(), kCacheLine);
      _tile_stored(2, sums[2].data(), kCacheLine);
    }
  }

  /// A step whose sums are stored, and not yet added to the product.
  struct Pending {
    const Sums* sums = nullptr;
    const std::byte* group = nullptr;
    const std::byte* step_scales = nullptr;
    int row = 0;
    int rows = 0;
  };

  template <int Width>
  static HWY_INLINE void finish_step(const Chunk& chunk, const Pending& step) {
    if (step.rows == 0) return;
    std::array<LaneScales<Avx512>, Width> scales;
    IMPASTO_UNROLL
    for (int p = 0; p < Width; ++p) scales[p].load(step.group + p * chunk.panel_bytes, chunk.format.dtype, 0);
    const Strided<const std::byte> step_scales = {step.step_scales, chunk.in.data.stride};
    const Rows out = chunk.out.from(step.row, 0);
    for (int r = 0; r < step.rows; ++r) {
      IMPASTO_UNROLL
      for (int p = 0; p < Width; ++p) scales[p].add((*step.sums)[p][r], step_scales[r], out[r] + p * kPanelLanes);
    }
  }

  template <int Width>
  static HWY_NOINLINE void multiply(const Chunk& chunk) {
    std::array<Sums, 2> sums;
    size_t turn = 0;
    Pending pending;
    const int step = chunk.in.step;
    for (int row = 0; row < chunk.in.rows; row += kRows) {
      Lookahead ahead = chunk.ahead;
      const std::byte* step_scales = chunk.scales + row * chunk.in.data.stride;
      const std::byte* group = chunk.data;
      for (int k = 0; k < chunk.depth;) {
        ahead.fetch<Width>(row / kRows);
        const std::byte* lines = group + 2 * chunk.scale_bytes();
        for (const int end = k + chunk.format.group; k < end; k += step, turn ^= 1) {
          start_step<Width>(lines, chunk.panel_bytes, chunk.in.data.from(row, k));
          finish_step<Width>(chunk, pending);
          store_sums<Width>(sums[turn]);
          pending = {&sums[turn], group, step_scales, row, std::min(kRows, chunk.in.rows - row)};
          lines += step * kPanelLanes;
          step_scales += sizeof(StepScale);
        }
        group = lines;
      }
    }
    finish_step<Width>(chunk, pending);
  }
};

void multiply_with_amx(const RoundedRows& in, const Panels& panels, Rows out) {
  constexpr int kLeastRows = 6;
  static constexpr std::array kShapes = {TileShapes(16), TileShapes(32), TileShapes(kLongestStep)};
  if (in.rows < kLeastRows) {
    multiply_with_vnni(in, panels, out);
    return;
  }
  _tile_loadconfig(&kShapes[in.step / 32]);
  multiply_all_panels<Avx512, AmxTiles, kTilePanels>(in, panels, out);
  _tile_release();
}

}  // namespace

const IntegerKernels kAvx512VnniKernels = {round_row_fully, multiply_with_vnni};
const IntegerKernels kAmxKernels = {round_row_fully, multiply_with_amx};

}  // namespace impasto::cpu
HWY_POP_ATTRIBUTES
#endif
