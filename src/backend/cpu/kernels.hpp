#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backend/kv_layout.hpp"
#include "backend/ops.hpp"
#include "core/weight_format.hpp"

// The seam between the code that divides operations among threads and the SIMD code in simd/, which is compiled once
// per instruction set. A kernel runs on one thread and allocates nothing.

namespace impasto::cpu {

inline constexpr int kCacheLine = 64;
/// Every target's vectors divide a run of this many floats.
inline constexpr int kMostLanes = 16;

template <typename T>
constexpr T divide_up(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T round_up(T value, T multiple) {
  return divide_up(value, multiple) * multiple;
}

/// The room that a row of `count` floats needs to be read or written in whole vectors.
constexpr int padded(int count) { return round_up(count, kMostLanes); }

/// Rows of floats at a fixed distance from each other.
template <typename Float>
struct Strided {
  Float* data = nullptr;
  ptrdiff_t stride = 0;

  Float* operator[](int row) const { return data + row * stride; }
  Strided from(int row, int col) const { return {(*this)[row] + col, stride}; }
  Strided<const Float> read_only() const { return {data, stride}; }
};
using Rows = Strided<float>;
using ConstRows = Strided<const float>;

inline Rows rows_of(const Tensor& tensor) { return {tensor.row<float>(0), tensor.stride}; }

inline const std::byte* codes_of(const WeightRows& weights, int row) {
  return weights.codes + row * weights.format.code_bytes(weights.cols);
}

/// The most rows of activations and of weights in one call of a product kernel.
inline constexpr int kBlockRows = 128;
inline constexpr int kBlockColumns = 96;
/// The tiles of every product kernel divide this many rows of weights.
inline constexpr int kTileColumns = 12;
/// The most rows of weights that multiply_few reads side by side.
inline constexpr int kDotColumns = 4;

/// Where one key-value head of one layer lies in each page. Values are [slot][element], and keys [element][slot], so
/// that both products of attention run along vectors and need no sums across lanes.
struct HeadPlace {
  size_t values = 0;
  size_t keys = 0;  ///< Right after the values, whose last row can thus be read in whole vectors.
};

/// The state of an online softmax: a query's result is its weighted sum of values, divided by `total`.
struct SoftmaxState {
  float peak = 0;
  float total = 0;
};

inline constexpr int kBlockQueries = 48;

/// Up to kBlockQueries queries that share a key-value head.
struct QueryBlock {
  ConstRows queries;                   ///< Already scaled.
  std::span<const SlotRange> visible;  ///< Per query. Neither end ever falls.
  int head_size = 0;
  DType dtype = DType::f32;
  HeadPlace place;
  void* const* pages = nullptr;
  int first_page = 0;
  int end_page = 0;
  const std::byte* next_values = nullptr;  ///< The first that will be read after this block, to be fetched early.
  Rows sums;                               ///< Output, in padded rows.
  SoftmaxState* states = nullptr;          ///< Output.
};

/// The vocabulary pass notes the greatest logit of each run of this many, so that searches can skip most runs.
inline constexpr int kRunTokens = 64;

struct ExponentialSums {
  double total = 0;     ///< Of exp(d), where d = z - peak.
  double weighted = 0;  ///< Of d exp(d).
};

struct IntegerKernels;

struct Kernels {
  const char* target;
  const IntegerKernels* integer;  ///< Null where there are none.
  /// The width of the panels that multiply_many reads.
  int panel_rows;
  /// Up to this many rows, multiply_few is the faster product.
  int few_rows;

  /// Elements [first, first + count) of a row. `first` is a multiple of kMostLanes.
  void (*decode)(const WeightRows& weights, int row, int first, int count, float* out);
  /// Rounds to nearest; float16 saturates. Both arrays are padded.
  void (*encode)(const float* in, int count, DType dtype, std::byte* out);

  // In these, `out` may be any of the inputs.
  void (*normalize)(const float* in, int count, const Norm& norm, float* out);
  void (*scale)(const float* in, float factor, int count, float* out);
  /// a + b * factor.
  void (*add_scaled)(const float* a, const float* b, float factor, int count, float* out);
  /// activation(in), times `factors` unless that is null.
  void (*activate)(Activation activation, const float* in, const float* factors, int count, float* out);
  void (*gated_update)(const float* old, const float* gates, const float* candidates, int count, float* out);
  float (*sum_of_squares)(const float* in, int count);
  void (*rotate)(float* first, float* second, const float* cosines, const float* sines, int count);
  void (*transpose)(ConstRows in, int rows, int cols, Rows out);

  /// out = in weights^T, reading each weight once. The rows of `in` are padded with zeros. `scratch` holds
  /// kDotColumns padded rows of weights.
  void (*multiply_few)(ConstRows in, int rows, const WeightRows& weights, Rows out, float* scratch);
  /// The same for transposed panels of rows, each [weights.cols][panel_rows]. `scratch` holds a block of outputs.
  void (*multiply_many)(const float* panels, int rows, const WeightRows& weights, Rows out, float* scratch);
  /// out[rows][cols] += a[rows][depth] b[depth][cols]. The rows of `b` and `out` are padded.
  void (*multiply_add)(ConstRows a, int rows, int depth, ConstRows b, int cols, Rows out);

  void (*attend)(const QueryBlock& block);

  void (*soft_cap)(float* logits, int count, float cap);
  /// z = logits / temperature, and the greatest z of each run. Fills the last run of `z` with -infinity.
  void (*temper)(const float* logits, int count, float temperature, float* z, float* run_peaks);
  /// out = exp(z - peak), over whole runs.
  ExponentialSums (*exponentiate)(const float* z, int runs, float peak, float* out);

  /// Reads `bytes` as that many streams of whole cache lines, and returns a value that depends on all of them.
  float (*read_memory)(const std::byte* data, size_t bytes, int streams);
};

/// The kernels of each instruction set that this processor has, fastest first.
std::vector<const Kernels*> supported_kernels();

}  // namespace impasto::cpu
