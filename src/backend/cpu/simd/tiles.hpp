// The register tile behind every compute-bound product. Included once per target.

HWY_BEFORE_NAMESPACE();
namespace impasto::cpu::HWY_NAMESPACE {

/// The right-hand side of a product: rows in some format, read in whole vectors.
struct StoredRows {
  const std::byte* data = nullptr;
  ptrdiff_t row_bytes = 0;
};

/// Sums of outer products: scalars of `a` are broadcast against vectors of `b`. Each sum runs in the order of depth,
/// whatever the tile's shape, so no way of dividing a product changes its result.
template <int Height, int Vectors>
class Tile {
 public:
  HWY_INLINE Tile(Rows out, bool accumulate) : out_(out) {
    IMPASTO_UNROLL
    for (int r = 0; r < Height; ++r) {
      IMPASTO_UNROLL
      for (ptrdiff_t v = 0; v < Vectors; ++v) sums_[r][v] = accumulate ? load(out[r] + v * kLanes) : zeros();
    }
  }

  /// Adds column `k` of `a` times the row `b`.
  template <typename Format>
  HWY_INLINE void add(ConstRows a, ptrdiff_t k, const std::byte* b) {
    std::array<Vec, Vectors> right;
    IMPASTO_UNROLL
    for (ptrdiff_t v = 0; v < Vectors; ++v) right[v] = Format::load(b, v * kLanes);
    IMPASTO_UNROLL
    for (int r = 0; r < Height; ++r) {
      const Vec left = splat(a[r][k]);
      IMPASTO_UNROLL
      for (int v = 0; v < Vectors; ++v) sums_[r][v] = hn::MulAdd(left, right[v], sums_[r][v]);
    }
  }

  HWY_INLINE void write() const {
    IMPASTO_UNROLL
    for (int r = 0; r < Height; ++r) {
      IMPASTO_UNROLL
      for (ptrdiff_t v = 0; v < Vectors; ++v) store(sums_[r][v], out_[r] + v * kLanes);
    }
  }

 private:
  Rows out_;
  std::array<std::array<Vec, Vectors>, Height> sums_;
};

/// out = a b, or out += a b, for a strip of at most kStripRows rows.
struct Strip {
  ConstRows a;
  StoredRows b;
  int depth = 0;
  int cols = 0;
  Rows out;
  bool accumulate = false;
  /// kFetchStreams rows of memory that will be needed next. The strip fetches as many bytes of them as it reads of `b`.
  StoredRows upcoming;
};

constexpr int kStripRows = 6;
constexpr int kFetchStreams = 4;

template <typename Format, int Height, int Vectors>
HWY_INLINE void multiply_strip_tile(const Strip& strip, int col) {
  constexpr ptrdiff_t kBytes = Format::bytes(ptrdiff_t{Vectors} * kLanes);
  const ConstRows a = strip.a;
  const std::byte* b = strip.b.data + Format::bytes(col);
  const std::byte* upcoming = strip.upcoming.data + Format::bytes(col) * strip.depth / kFetchStreams;
  Tile<Height, Vectors> tile(strip.out.from(0, col), strip.accumulate);
  for (ptrdiff_t k = 0; k < strip.depth; ++k, b += strip.b.row_bytes, upcoming += kBytes / kFetchStreams) {
    const std::byte* stream = upcoming + (k & (kFetchStreams - 1)) * strip.upcoming.row_bytes;
    IMPASTO_UNROLL
    for (int line = 0; line < kBytes; line += kCacheLine) prefetch(stream + line);
    tile.template add<Format>(a, k, b);
  }
  tile.write();
}

template <typename Format, int Height = kStripRows>
HWY_NOINLINE void multiply_strip(const Strip& strip, int rows) {
  if constexpr (Height > 1) {
    if (rows < Height) return multiply_strip<Format, Height - 1>(strip, rows);
  }
  constexpr int kVectors = 4 * (Height + 1) < kRegisters ? 4 : 2;
  int col = 0;
  for (; col + kVectors * kLanes <= strip.cols; col += kVectors * kLanes) {
    multiply_strip_tile<Format, Height, kVectors>(strip, col);
  }
  for (; col < strip.cols; col += kLanes) multiply_strip_tile<Format, Height, 1>(strip, col);
}

inline void multiply_add(ConstRows a, int rows, int depth, ConstRows b, int cols, Rows out) {
  const StoredRows right = {reinterpret_cast<const std::byte*>(b.data), Float32::bytes(b.stride)};
  for (int row = 0; row < rows; row += kStripRows) {
    multiply_strip<Float32>({a.from(row, 0), right, depth, cols, out.from(row, 0), true, right}, rows - row);
  }
}

}  // namespace impasto::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
