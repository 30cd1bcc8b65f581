#pragma once

// The integer product for any instruction set. A file includes this with its set's compiler options in force, and gives
// the templates an `Isa` of its own:
//
//   Ints, Floats, kLanes        Vectors of 32-bit lanes.
//   add_quads(sums, codes, x)   Adds to each lane the products of its four unsigned codes with four signed inputs.
//   kLookahead                  How many bytes ahead a stream from memory is fetched.
//   kHasShortSums               Whether it also has add_pairs and widen, which are faster while sums fit 16 bits.
//   splat, multiply_add, gather, look_up, load_bytes, load_bfloat16, load_float16
//
// The additions are single instructions of assembly. Given intrinsics, compilers reorder the sums, and then copy and
// spill them.

namespace impasto::cpu {

// NOLINTBEGIN(readability-redundant-typename): Clang needs it before version 16.
template <typename Isa>
using IntsOf = typename Isa::Ints;
template <typename Isa>
using FloatsOf = typename Isa::Floats;
// NOLINTEND(readability-redundant-typename)

/// The columns of one panel that stay in the first-level cache while all rows of the input pass.
inline constexpr int kChunkDepth = 1152;
inline constexpr int kTileRows = 4;

enum class Codes : uint8_t {
  bytes,
  small_bytes,  ///< So small that a step's sums fit 16 bits.
  nibbles,
};

/// The stored weights that lie ahead, which tiles fetch while they compute. Each takes every `tiles`-th line.
struct Lookahead {
  const std::byte* next = nullptr;
  const std::byte* panel_end = nullptr;
  ptrdiff_t panel_bytes = 0;
  int group_bytes = 0;
  int tiles = 1;

  /// Fetches a group of each panel. Those that follow a panel's last are in the panel that takes its place.
  template <int Width>
  HWY_INLINE void fetch(int tile) {
    const std::byte* group = next < panel_end ? next : next + (Width - 1) * panel_bytes;
    for (int offset = tile * kCacheLine; offset < group_bytes; offset += tiles * kCacheLine) {
      IMPASTO_UNROLL
      for (int p = 0; p < Width; ++p) __builtin_prefetch(group + p * panel_bytes + offset);
    }
    next += group_bytes;
  }
};

/// Some columns of a few neighbouring panels, in affine codes of 4 or 8 bits, and the product that they add to.
struct Chunk {
  const std::byte* data = nullptr;
  ptrdiff_t panel_bytes = 0;
  WeightFormat format;
  Codes codes = Codes::bytes;
  int depth = 0;
  RoundedRows in;                     ///< From the chunk's first column.
  const std::byte* scales = nullptr;  ///< The first row's StepScale for that column.
  Rows out;
  Lookahead ahead;

  int scale_bytes() const { return kPanelLanes * static_cast<int>(size_of(format.dtype)); }
};

template <typename Vector>
HWY_INLINE Vector load_vector(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <typename Vector>
HWY_INLINE void store_vector(Vector vector, void* to) {
  std::memcpy(to, &vector, sizeof vector);
}

template <typename Isa>
HWY_INLINE FloatsOf<Isa> load_scales(const std::byte* scales, DType dtype, int lane) {
  if (dtype == DType::bf16) return Isa::load_bfloat16(scales + 2 * lane);
  if (dtype == DType::f16) return Isa::load_float16(scales + 2 * lane);
  return load_vector<FloatsOf<Isa>>(scales + 4 * lane);
}

/// The scales and biases of a vector of lanes.
template <typename Isa>
struct LaneScales {
  using Floats = FloatsOf<Isa>;

  HWY_INLINE void load(const std::byte* group, DType dtype, int lane) {
    scale = load_scales<Isa>(group, dtype, lane);
    bias = load_scales<Isa>(group, dtype, kPanelLanes + lane);
  }

  /// Adds what a step's sums stand for.
  HWY_INLINE void add(IntsOf<Isa> sums, const std::byte* step_scale, float* out) const {
    const auto input_scale = read_unaligned<float>(step_scale + offsetof(StepScale, scale));
    const auto input_sum = read_unaligned<float>(step_scale + offsetof(StepScale, sum));
    const Floats biased = Isa::multiply_add(bias, Isa::splat(input_sum), load_vector<Floats>(out));
    store_vector(Isa::multiply_add(__builtin_convertvector(sums, Floats), scale * input_scale, biased), out);
  }

  Floats scale;
  Floats bias;
};

/// One step's sums for Height rows of the input and Width panels.
template <typename Isa, Codes Kind, int Height, int Width>
class StepSums {
 public:
  static constexpr int kLineColumns = Kind == Codes::nibbles ? 2 * kQuad : kQuad;

  HWY_INLINE StepSums(const std::byte* lines, ptrdiff_t panel_bytes, Strided<const std::byte> in, int step) {
    constexpr int kShortestStep = 16;
    IMPASTO_UNROLL
    for (int i = 0; i < Height * kVectors; ++i) sums_[i / kVectors][i % kVectors] = Ints{};
    int k = 0;
    do {
      IMPASTO_UNROLL
      for (int quad = 0; quad < kShortestStep / kQuad; ++quad) add_quad(lines, panel_bytes, quad, in.from(0, k));
      lines += kShortestStep / kLineColumns * kCacheLine;
      k += kShortestStep;
    } while (k < step);
  }

  HWY_INLINE void add_to(Rows out, const std::byte* group, ptrdiff_t panel_bytes, DType dtype,
                         Strided<const std::byte> step_scales) const {
    IMPASTO_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      LaneScales<Isa> scales;
      scales.load(group + v / kPanelVectors * panel_bytes, dtype, v % kPanelVectors * Isa::kLanes);
      IMPASTO_UNROLL
      for (int r = 0; r < Height; ++r) {
        Ints sums = sums_[r][v];
        if constexpr (kIsShort) sums = Isa::widen(sums);
        scales.add(sums, step_scales[r], out[r] + v * Isa::kLanes);
      }
    }
  }

 private:
  using Ints = IntsOf<Isa>;
  static constexpr int kPanelVectors = kPanelLanes / Isa::kLanes;
  static constexpr int kVectors = Width * kPanelVectors;
  static constexpr bool kIsShort = Isa::kHasShortSums && Kind != Codes::bytes;

  HWY_INLINE void add_quad(const std::byte* lines, ptrdiff_t panel_bytes, int quad, Strided<const std::byte> in) {
    const std::byte* line = lines + quad * kQuad / kLineColumns * kCacheLine;
    std::array<Ints, kVectors> codes;
    IMPASTO_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      codes[v] = load_vector<Ints>(line + v / kPanelVectors * panel_bytes + v % kPanelVectors * sizeof(Ints));
      if constexpr (Kind == Codes::nibbles) codes[v] = codes[v] >> (quad % 2 * 4) & 0x0F0F0F0F;
    }
    IMPASTO_UNROLL
    for (int r = 0; r < Height; ++r) {
      const Ints x = Ints{} + read_unaligned<int32_t>(in[r] + quad * kQuad);
      IMPASTO_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (kIsShort) {
          sums_[r][v] = Isa::add_pairs(sums_[r][v], codes[v], x);
        } else {
          sums_[r][v] = Isa::add_quads(sums_[r][v], codes[v], x);
        }
      }
    }
  }

  std::array<std::array<Ints, kVectors>, Height> sums_;
};

template <typename Isa, Codes Kind, int Height, int Width>
HWY_NOINLINE void multiply_tile(const Chunk& chunk, int row) {
  if constexpr (Height > 1) {
    if (chunk.in.rows - row < Height) return multiply_tile<Isa, Kind, Height - 1, Width>(chunk, row);
  }
  using Sums = StepSums<Isa, Kind, Height, Width>;
  const int step = chunk.in.step;
  const ptrdiff_t panel_bytes = chunk.panel_bytes;
  const Rows out = chunk.out.from(row, 0);
  Strided<const std::byte> in = chunk.in.data.from(row, 0);
  Strided<const std::byte> step_scales = {chunk.scales + row * in.stride, in.stride};
  Lookahead ahead = chunk.ahead;
  const std::byte* group = chunk.data;
  for (int k = 0; k < chunk.depth; k += chunk.format.group) {
    ahead.fetch<Width>(row / kTileRows);
    const std::byte* lines = group + 2 * chunk.scale_bytes();
    for (int done = 0; done < chunk.format.group; done += step) {
      Sums(lines, panel_bytes, in, step).add_to(out, group, panel_bytes, chunk.format.dtype, step_scales);
      lines += step * (kCacheLine / Sums::kLineColumns);
      in.data += step;
      step_scales.data += sizeof(StepScale);
    }
    group = lines;
  }
}

/// Multiplies chunks in vector registers, in tiles of up to Height rows.
template <typename Isa, int Height>
struct VectorTiles {
  static constexpr int kRows = Height;
  static constexpr bool kReadsNibbles = true;

  template <int Width>
  static void multiply(const Chunk& chunk) {
    constexpr Codes kSmall = Isa::kHasShortSums ? Codes::small_bytes : Codes::bytes;
    for (int row = 0; row < chunk.in.rows; row += Height) {
      switch (chunk.codes) {
        case Codes::bytes: multiply_tile<Isa, Codes::bytes, Height, Width>(chunk, row); break;
        case Codes::small_bytes: multiply_tile<Isa, kSmall, Height, Width>(chunk, row); break;
        case Codes::nibbles: multiply_tile<Isa, Codes::nibbles, Height, Width>(chunk, row); break;
      }
    }
  }
};

/// Twice an E2M1 number is an integer, which this much more makes an unsigned code.
inline constexpr int kE2m1Offset = 12;

template <typename Isa>
HWY_INLINE void unpack_scales(const Panels& panels, const std::byte* group, std::byte* out) {
  const WeightFormat& format = panels.format;
  if (format.scheme == Scheme::affine) {
    for (int lane = 0; lane < 2 * kPanelLanes; lane += Isa::kLanes) {
      store_vector(load_scales<Isa>(group, format.dtype, lane), out + sizeof(float) * lane);
    }
    return;
  }
  for (int lane = 0; lane < kPanelLanes; lane += Isa::kLanes) {
    const auto codes = Isa::load_bytes(group + lane);
    const auto scales = (format.scheme == Scheme::nvfp4 ? Isa::gather(e4m3_values().data(), codes)
                                                        : reinterpret_cast<FloatsOf<Isa>>(codes << 23)) *
                        (panels.factor / 2);
    store_vector(scales, out + sizeof(float) * lane);
    store_vector(scales * float{-kE2m1Offset}, out + sizeof(float) * (kPanelLanes + lane));
  }
}

template <typename Isa>
HWY_INLINE IntsOf<Isa> load_plane(const std::byte* lanes, Plane plane, int quad) {
  const auto words = load_vector<IntsOf<Isa>>(lanes + plane.offset_of(quad));
  return words >> plane.shift_of(quad) & static_cast<int32_t>(plane.mask());
}

/// Turns some groups of a panel into affine ones with a byte for each code and float32 scales.
template <typename Isa, int LowBits>
HWY_NOINLINE void unpack_groups(const Panels& panels, const GroupLayout layout, const std::byte* group, int depth,
                                std::byte* out) {
  constexpr int kQuads = 4;
  const __m128i e2m1_codes =
      _mm_add_epi8(_mm_setr_epi8(0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12), _mm_set1_epi8(kE2m1Offset));
  const int size = panels.format.group;
  const bool is_e2m1 = panels.format.scheme != Scheme::affine;
  for (int k = 0; k < depth; k += size, group += layout.bytes) {
    unpack_scales<Isa>(panels, group, out);
    out += 2 * sizeof(float) * kPanelLanes;
    for (int first = 0; first < size / kQuad; first += kQuads) {
      const Plane low = {LowBits, layout.low.start + first * LowBits * (kCacheLine / 8)};
      IMPASTO_UNROLL
      for (int i = 0; i < kQuads * kPanelLanes; i += Isa::kLanes, out += kQuad * Isa::kLanes) {
        const std::byte* lanes = group + i % kPanelLanes * kQuad;
        auto codes = load_plane<Isa>(lanes, low, i / kPanelLanes);
        if (layout.high.bits > 0) codes |= load_plane<Isa>(lanes, layout.high, first + i / kPanelLanes) << LowBits;
        store_vector(is_e2m1 ? Isa::look_up(e2m1_codes, codes) : codes, out);
      }
    }
  }
}

/// Multiplies by the Width panels at `data`, chunk by chunk.
template <typename Isa, typename Tiles, int Width>
void multiply_panels(const RoundedRows& in, const Panels& panels, const std::byte* data, Rows out) {
  constexpr int kUnpackedBytes = kPanelLanes * kChunkDepth / Width * 3 / 2;
  alignas(kCacheLine) std::array<std::byte, size_t{Width} * kUnpackedBytes> unpacked;
  const WeightFormat& format = panels.format;
  const GroupLayout layout(format);
  const ptrdiff_t panel_bytes = ptrdiff_t{layout.bytes} * (panels.cols / format.group);
  const bool is_affine = format.scheme == Scheme::affine;
  const bool has_nibbles = is_affine && format.bits == 4 && Tiles::kReadsNibbles;
  const bool is_direct = format.bits == 8 || has_nibbles;
  const int tiles = divide_up(in.rows, Tiles::kRows);
  const bool is_stream = is_direct && tiles == 1;
  const int depth = is_stream ? panels.cols : std::min(panels.cols, kChunkDepth / Width);
  const int distance = is_stream ? Isa::kLookahead : depth / format.group * layout.bytes;

  Chunk chunk = {.panel_bytes = panel_bytes, .format = format, .in = in, .out = out};
  if (has_nibbles) chunk.codes = Codes::nibbles;
  if (!is_direct) {
    // Two neighbouring inputs add up to 128 at most, where the sums are short.
    const int greatest_code = is_affine ? (1 << format.bits) - 1 : 2 * kE2m1Offset;
    if (greatest_code * 128 * (in.step / kQuad) <= INT16_MAX) chunk.codes = Codes::small_bytes;
    chunk.panel_bytes = kUnpackedBytes;
    chunk.format = WeightFormat::affine(8, format.group, DType::f32);
  }
  const auto unpack = layout.low.bits == 4 ? unpack_groups<Isa, 4> : unpack_groups<Isa, 2>;
  for (int k = 0; k < panels.cols; k += depth) {
    const std::byte* stored = data + k / format.group * layout.bytes;
    chunk.data = is_direct ? stored : unpacked.data();
    chunk.depth = std::min(depth, panels.cols - k);
    chunk.in.data = in.data.from(0, k);
    chunk.scales = in.data[0] + panels.cols + k / in.step * sizeof(StepScale);
    chunk.ahead = {stored + distance, data + panel_bytes, panel_bytes, layout.bytes, tiles};
    for (int p = 0; p < Width && !is_direct; ++p) {
      unpack(panels, layout, stored + p * panel_bytes, chunk.depth, &unpacked[p * kUnpackedBytes]);
    }
    Tiles::template multiply<Width>(chunk);
  }
}

/// Every sum runs in the order of the columns, so no way of dividing a product changes its result.
template <typename Isa, typename Tiles, int Width>
void multiply_all_panels(const RoundedRows& in, const Panels& panels, Rows out) {
  const int count = panels.count();
  const size_t panel_bytes = panels.panel_bytes();
  for (int row = 0; row < in.rows; ++row) std::fill_n(out[row], count * kPanelLanes, 0.0F);
  int p = 0;
  for (; p + Width <= count; p += Width) {
    multiply_panels<Isa, Tiles, Width>(in, panels, panels.data + p * panel_bytes, out.from(0, p * kPanelLanes));
  }
  for (; p < count; ++p) {
    multiply_panels<Isa, Tiles, 1>(in, panels, panels.data + p * panel_bytes, out.from(0, p * kPanelLanes));
  }
}

}  // namespace impasto::cpu
