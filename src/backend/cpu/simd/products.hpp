// Products of activations with weights as they are stored. Included once per target.

HWY_BEFORE_NAMESPACE();
namespace impasto::cpu::HWY_NAMESPACE {

// Few rows: dot products along the stored rows, bound by memory. One core reads several distant streams much faster
// than a single one, so the rows of a tile lie far apart, and each goes on to the row that follows it in memory.

constexpr int kFewRows = kLanes + kLanes / 2;
constexpr int kDotRows = 4;

template <typename Format, int Height, int Width>
class DotTile {
 public:
  /// Takes the rows of weights first, first + spacing... Past the last it repeats that row, and drops the results.
  HWY_INLINE DotTile(ConstRows in, const WeightRows& weights, int first, int spacing) : in_(in) {
    IMPASTO_UNROLL
    for (int c = 0; c < Width; ++c) {
      weights_[c] = codes_of(weights, std::min(first + c * spacing, weights.rows - 1));
      IMPASTO_UNROLL
      for (int r = 0; r < Height; ++r) sums_[c][r] = zeros();
    }
  }

  HWY_INLINE void add(int depth) {
    constexpr int kLine = kCacheLine / Format::bytes(1);
    ptrdiff_t k = 0;
    for (; k + kLine <= depth; k += kLine) {
      IMPASTO_UNROLL
      for (int c = 0; c < Width; ++c) prefetch(weights_[c] + Format::bytes(k) + kStreamLookahead);
      IMPASTO_UNROLL_BY_4
      for (int i = 0; i < kLine; i += kLanes) add_vector(k + i, kLanes);
    }
    for (; k + kLanes <= depth; k += kLanes) add_vector(k, kLanes);
    if (k < depth) add_vector(k, depth % kLanes);
  }

  HWY_INLINE void write(Rows out, int cols, int spacing) const {
    IMPASTO_UNROLL
    for (int c = 0; c < Width; ++c) {
      const int col = c * spacing;
      IMPASTO_UNROLL
      for (int r = 0; r < Height; ++r) {
        if (col < cols) out[r][col] = sum_of_lanes(sums_[c][r]);
      }
    }
  }

 private:
  HWY_INLINE void add_vector(ptrdiff_t k, int count) {
    std::array<Vec, Width> weights;
    IMPASTO_UNROLL
    for (int c = 0; c < Width; ++c) {
      weights[c] =
          count == kLanes ? Format::load(weights_[c], k) : load_last<Format>(weights_[c], static_cast<int>(k), count);
    }
    IMPASTO_UNROLL
    for (int r = 0; r < Height; ++r) {
      const Vec x = load(in_[r] + k);
      IMPASTO_UNROLL
      for (int c = 0; c < Width; ++c) sums_[c][r] = hn::MulAdd(x, weights[c], sums_[c][r]);
    }
  }

  ConstRows in_;
  std::array<const std::byte*, Width> weights_;
  std::array<std::array<Vec, Height>, Width> sums_;
};

template <typename Format, int Width, int Height>
HWY_NOINLINE void multiply_dot_tile(ConstRows in, int rows, const WeightRows& weights, int first, Rows out) {
  if constexpr (Height > 1) {
    if (rows < Height) return multiply_dot_tile<Format, Width, Height - 1>(in, rows, weights, first, out);
  }
  const int spacing = divide_up(weights.rows, Width);
  DotTile<Format, Height, Width> tile(in, weights, first, spacing);
  tile.add(weights.cols);
  tile.write(out.from(0, first), weights.rows - first, spacing);
}

template <typename Format, int Width, int Height>
void multiply_dots(ConstRows in, int rows, const WeightRows& weights, Rows out) {
  static_assert(kTileColumns % Width == 0);
  for (int first = 0; first < divide_up(weights.rows, Width); ++first) {
    for (int row = 0; row < rows; row += Height) {
      multiply_dot_tile<Format, Width, Height>(in.from(row, 0), rows - row, weights, first, out.from(row, 0));
    }
  }
}

/// Packed rows go through the first-level cache as floats.
template <int Width, int Height>
void multiply_decoded_dots(ConstRows in, int rows, const WeightRows& weights, Rows out, float* scratch) {
  static_assert(Width <= kDotColumns);
  const auto row_bytes = static_cast<int>(weights.format.code_bytes(weights.cols));
  for (int first = 0; first < weights.rows; first += Width) {
    const int count = std::min(Width, weights.rows - first);
    for (int c = 0; c < count; ++c) {
      for (int i = 0; i < row_bytes; i += kCacheLine) prefetch(codes_of(weights, first + c + Width) + i);
      decode(weights, first + c, 0, weights.cols, scratch + c * weights.cols);
    }
    const WeightRows decoded = {WeightFormat::plain(DType::f32), count, weights.cols,
                                reinterpret_cast<const std::byte*>(scratch)};
    multiply_dots<Float32, Width, Height>(in, rows, decoded, out.from(0, first));
  }
}

/// With one scale for each row, the codes are multiplied as they are, and the results scaled.
template <int Width, int Height>
void multiply_float8_dots(ConstRows in, int rows, const WeightRows& weights, Rows out) {
  multiply_dots<Float8, Width, Height>(in, rows, weights, out);
  for (int col = 0; col < weights.rows; ++col) {
    const float scale = scale_at(weights.format, weights.scales, col) * weights.factor * Float8::kShrinkage;
    for (int row = 0; row < rows; ++row) out[row][col] *= scale;
  }
}

template <int Width, int Height>
void multiply_few_by(ConstRows in, int rows, const WeightRows& weights, Rows out, float* scratch) {
  if (!kPortable && weights.format.scheme == Scheme::fp8 && weights.format.group == 0) {
    return multiply_float8_dots<Width, Height>(in, rows, weights, out);
  }
  if (weights.format.is_packed()) return multiply_decoded_dots<Width, Height>(in, rows, weights, out, scratch);
  with_format(weights.format.dtype,
              [&](auto format) HWY_ATTR { multiply_dots<decltype(format), Width, Height>(in, rows, weights, out); });
}

inline void multiply_few(ConstRows in, int rows, const WeightRows& weights, Rows out, float* scratch) {
  if (kRegisters > 16 || rows > 2) {
    multiply_few_by<(kRegisters > 16 ? 4 : 3), kDotRows>(in, rows, weights, out, scratch);
  } else {
    multiply_few_by<4, 2>(in, rows, weights, out, scratch);
  }
}

// Many rows: vectors run across the rows of activations, and weights are broadcast. Weights then need no packing, only
// decoding in their stored order, a few rows at a time into the first-level cache. The transposing falls on the
// activations and the results, which are far smaller.

constexpr int kPanelRows = 2 * kLanes;
constexpr int kPanelColumns = kRegisters > 16 ? 12 : 6;
constexpr int kPanelDepth = 320;
static_assert(kTileColumns % kPanelColumns == 0 && kBlockRows % kPanelRows == 0);

/// The stored weights that will be decoded next, which a tile fetches bit by bit while it computes.
struct Upcoming {
  const std::byte* data = nullptr;
  size_t row_bytes = 0;
  size_t step_bytes = 0;  ///< Of each row, per kFetchStep elements.
};
constexpr int kFetchStep = 16;

template <int Vectors>
HWY_NOINLINE void multiply_panel(const float* decoded, const float* panel, int depth, Upcoming upcoming, Rows sums,
                                 bool accumulate) {
  Tile<kPanelColumns, Vectors> tile(sums, accumulate);
  const auto* rows = reinterpret_cast<const std::byte*>(panel);
  constexpr ptrdiff_t kRowBytes = Float32::bytes(kPanelRows);
  for (; depth >= kFetchStep; depth -= kFetchStep, upcoming.data += upcoming.step_bytes) {
    IMPASTO_UNROLL
    for (int c = 0; c < kPanelColumns; ++c) prefetch(upcoming.data + c * upcoming.row_bytes);
    IMPASTO_UNROLL_BY_4
    for (int k = 0; k < kFetchStep; ++k, ++decoded, rows += kRowBytes) {
      tile.template add<Float32>({decoded, kPanelDepth}, 0, rows);
    }
  }
  for (int k = 0; k < depth; ++k) tile.template add<Float32>({decoded, kPanelDepth}, k, rows + k * kRowBytes);
  tile.write();
}

inline void multiply_panels(const float* panels, int rows, const WeightRows& weights, Rows sums) {
  alignas(kCacheLine) std::array<float, size_t{kPanelColumns} * kPanelDepth> buffer;
  const Rows decoded = {buffer.data(), kPanelDepth};
  const WeightFormat& format = weights.format;
  for (int k = 0; k < weights.cols; k += kPanelDepth) {
    const int depth = std::min(kPanelDepth, weights.cols - k);
    for (int first = 0; first < weights.rows; first += kPanelColumns) {
      for (int c = 0; c < kPanelColumns; ++c) {
        decode(weights, std::min(first + c, weights.rows - 1), k, depth, decoded[c]);
      }
      const std::byte* next = codes_of(weights, first + kPanelColumns) + format.code_bytes(k);
      if (first + kPanelColumns >= weights.rows) {
        next =
            k + depth < weights.cols ? weights.codes + format.code_bytes(k + depth) : codes_of(weights, weights.rows);
      }
      const Upcoming upcoming = {next, format.code_bytes(weights.cols), format.code_bytes(kFetchStep)};
      for (int row = 0; row < rows; row += kPanelRows) {
        const float* panel = panels + ptrdiff_t{row} * weights.cols + ptrdiff_t{k} * kPanelRows;
        const auto multiply = rows - row > kLanes ? multiply_panel<2> : multiply_panel<1>;
        multiply(buffer.data(), panel, depth, upcoming, sums.from(first, row), k > 0);
      }
    }
  }
}

inline void multiply_many(const float* panels, int rows, const WeightRows& weights, Rows out, float* scratch) {
  const Rows sums = {scratch, kBlockRows};
  multiply_panels(panels, rows, weights, sums);
  transpose(sums.read_only(), weights.rows, rows, out);
}

}  // namespace impasto::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
