#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/weight_format.hpp"

// How packed weights lie on the device.
//
// A matrix is cut into strips of 16 rows, and a strip into units of 64 columns, with zeros for what is missing. A unit
// holds its codes row after row, and then its scales row after row, so whatever a tensor core needs next is one run of
// memory. A group that spans several units has its scale in each.
//
// Codes are the checkpoint's stream of bits, except that a word of 4-bit codes has the even ones in its lower half.
// One mask then takes two neighbours to the halves of a register.

namespace impasto::cuda {

inline constexpr int kStripRows = 16;
inline constexpr int kUnitCols = 64;
/// Units are copied in lines of this many bytes, which with 8-bit codes are their rows.
inline constexpr int kLineBytes = 64;

/// What a unit holds for each group of a row.
enum class ScaleKind : uint8_t {
  none,  ///< The row's factor is its only scale.
  e8m0,
  e4m3,
  f32,
  line,  ///< A scale and a bias, of the format's type.
};

/// Consecutive rows of a matrix that have one format. Plain ones are simply row-major, in the back end's type.
struct Segment {
  WeightFormat format;
  int first_row = 0;  ///< In the matrix.
  int rows = 0;
  int cols = 0;
  std::byte* data = nullptr;
  float* factors = nullptr;  ///< One for each row of whole strips, on top of the scales. Optional.

  ScaleKind scale_kind = ScaleKind::none;
  int span_shift = 0;  ///< A scale serves 2^span_shift columns.
  int unit_bytes = 0;
  /// From one unit and one line to the next. These two leave room for codes that are row-major as a whole.
  int unit_stride = 0;
  int line_stride = 0;

  constexpr int units() const { return (cols + kUnitCols - 1) / kUnitCols; }
  constexpr int strips() const { return (rows + kStripRows - 1) / kStripRows; }
  constexpr bool is_row_major() const { return unit_stride == kLineBytes; }
  constexpr int unit_code_bytes() const { return kStripRows * kUnitCols / 8 * format.bits; }
  constexpr int scale_bytes() const {
    if (scale_kind == ScaleKind::line) return 2 * static_cast<int>(size_of(format.dtype));
    return scale_kind == ScaleKind::none ? 0 : scale_kind == ScaleKind::f32 ? 4 : 1;  // NOLINT(*-conditional-operator)
  }
  constexpr int64_t strip_bytes() const { return int64_t{units()} * unit_bytes; }
  constexpr size_t data_bytes() const {
    return format.is_packed() ? strips() * strip_bytes() : rows * format.code_bytes(cols);
  }

  constexpr std::byte* unit(int strip, int index) const { return data + strip * strip_bytes() + index * unit_stride; }
  // Where a weight's code and scale are in its unit. The coordinates count from the unit's corner.
  constexpr int code_offset(int row, int col, int stride) const {
    return format.bits == 8 ? row * stride + col : (row * kUnitCols + col) / 8 * format.bits;
  }
  constexpr int scale_index(int row, int col) const { return (row * kUnitCols + col) >> span_shift; }

  constexpr bool has_factors() const {
    return format == WeightFormat::fp8(DType::f32) || format.scheme == Scheme::nvfp4;
  }

  Tensor plain_tensor() const { return Tensor::dense(data, format.dtype, rows, cols); }

  /// `first` counts from the segment's start, and with packed rows is a multiple of kStripRows.
  constexpr Segment slice(int first, int count) const {
    Segment part = *this;
    part.first_row += first;
    part.rows = count;
    part.data = format.is_packed() ? unit(first / kStripRows, 0) : data + first * format.code_bytes(cols);
    if (factors != nullptr) part.factors += first;
    return part;
  }
};

/// Which nibble of its word holds a 4-bit code.
constexpr int nibble_of(int index) { return index % 2 * 4 + index / 2; }

/// The segments, with no memory yet, that hold these parts in a back end of the given type. Every multiple of kViewRows
/// starts a strip.
std::vector<Segment> plan_segments(std::span<const WeightRows> parts, DType dtype, bool rounds_input);

}  // namespace impasto::cuda
