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
  HWY_INLINE DotTile(ConstRows in, const Weights& weights, int first, int spacing) : in_(in) {
    IMPASTO_UNROLL
    for (int c = 0; c < Width; ++c) {
      weights_[c] = weights.row(std::min(first + c * spacing, weights.rows - 1));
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
HWY_NOINLINE void multiply_dot_tile(ConstRows in, int rows, const Weights& weights, int first, Rows out) {
  if constexpr (Height > 1) {
    if (rows < Height) return multiply_dot_tile<Format, Width, Height - 1>(in, rows, weights, first, out);
  }
  const int spacing = divide_up(weights.rows, Width);
  DotTile<Format, Height, Width> tile(in, weights, first, spacing);
  tile.add(weights.cols);
  tile.write(out.from(0, first), weights.rows - first, spacing);
}

template <typename Format, int Width, int Height>
void multiply_dots(ConstRows in, int rows, const Weights& weights, Rows out) {
  static_assert(kTileColumns % Width == 0);
  for (int first = 0; first < divide_up(weights.rows, Width); ++first) {
    for (int row = 0; row < rows; row += Height) {
      multiply_dot_tile<Format, Width, Height>(in.from(row, 0), rows - row, weights, first, out.from(row, 0));
    }
  }
}

inline void multiply_few(ConstRows in, int rows, const Weights& weights, Rows out) {
  with_format(weights.dtype, [&](auto format) HWY_ATTR {
    if (kRegisters > 16 || rows > 2) {
      multiply_dots<decltype(format), (kRegisters > 16 ? 4 : 3), kDotRows>(in, rows, weights, out);
    } else {
      multiply_dots<decltype(format), 4, 2>(in, rows, weights, out);
    }
  });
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
  ptrdiff_t step_bytes = 0;  ///< Of each row, per kFetchStep elements.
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

template <typename Format>
void multiply_panels(const float* panels, int rows, const Weights& weights, Rows sums) {
  alignas(kCacheLine) std::array<float, size_t{kPanelColumns} * kPanelDepth> buffer;
  const Rows decoded = {buffer.data(), kPanelDepth};
  for (int k = 0; k < weights.cols; k += kPanelDepth) {
    const int depth = std::min(kPanelDepth, weights.cols - k);
    for (int first = 0; first < weights.rows; first += kPanelColumns) {
      for (int c = 0; c < kPanelColumns; ++c) {
        decode_row<Format>(weights.row(std::min(first + c, weights.rows - 1)), k, depth, decoded[c]);
      }
      const std::byte* next = weights.row(first + kPanelColumns) + Format::bytes(k);
      if (first + kPanelColumns >= weights.rows) {
        next = k + depth < weights.cols ? weights.data + Format::bytes(k + depth) : weights.row(weights.rows);
      }
      const Upcoming upcoming = {next, weights.row_bytes, Format::bytes(kFetchStep)};
      for (int row = 0; row < rows; row += kPanelRows) {
        const float* panel = panels + ptrdiff_t{row} * weights.cols + ptrdiff_t{k} * kPanelRows;
        const auto multiply = rows - row > kLanes ? multiply_panel<2> : multiply_panel<1>;
        multiply(buffer.data(), panel, depth, upcoming, sums.from(first, row), k > 0);
      }
    }
  }
}

inline void multiply_packed(const float* panels, int rows, const Weights& weights, Rows out, float* scratch) {
  const Rows sums = {scratch, kBlockRows};
  with_format(weights.dtype,
              [&](auto format) HWY_ATTR { multiply_panels<decltype(format)>(panels, rows, weights, sums); });
  transpose(sums.read_only(), weights.rows, rows, out);
}

}  // namespace impasto::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
