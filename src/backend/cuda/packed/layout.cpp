#include "backend/cuda/packed/layout.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backend/cuda/alignment.hpp"
#include "backend/cuda/device.hpp"
#include "backend/matrix.hpp"
#include "core/error.hpp"

namespace impasto::cuda {
namespace {

WeightFormat held_format(const WeightFormat& stored, int cols, DType dtype) {
  if (!stored.is_packed()) return WeightFormat::plain(dtype);
  if (stored.scheme == Scheme::fp8 && stored.group_size(cols) == cols) return WeightFormat::fp8(DType::f32);
  if (stored.group % kPack != 0) {
    fail(ErrorKind::unsupported,
         "CUDA needs groups of a multiple of {} weights, but these {} weights have {}; use the CPU", kPack,
         name_of(stored), stored.group);
  }
  return stored.scheme == Scheme::fp8 ? WeightFormat::fp8(DType::f32, stored.group) : stored;
}

ScaleKind scale_kind_of(const WeightFormat& format) {
  switch (format.scheme) {
    case Scheme::affine: return ScaleKind::line;
    case Scheme::mxfp4:
    case Scheme::mxfp8: return ScaleKind::e8m0;
    case Scheme::nvfp4: return ScaleKind::e4m3;
    default: return format.group == 0 ? ScaleKind::none : ScaleKind::f32;
  }
}

Segment start_segment(const WeightFormat& format, int first_row, int cols) {
  Segment segment{.format = format, .first_row = first_row, .cols = cols, .scale_kind = scale_kind_of(format)};
  segment.span_shift = std::countr_zero(static_cast<unsigned>(std::gcd(format.group, kUnitCols)));
  segment.unit_bytes = segment.unit_code_bytes() + segment.scale_index(kStripRows, 0) * segment.scale_bytes();
  segment.unit_stride = segment.unit_bytes;
  segment.line_stride = kLineBytes;
  return segment;
}

/// A segment whose strips are out of step with the matrix's must end where a view may start.
int room_in(const Segment& segment, int wanted) {
  if (segment.first_row % kStripRows == 0) return wanted;
  return std::min(wanted, round_up(segment.first_row, kViewRows) - segment.first_row - segment.rows);
}

}  // namespace

std::vector<Segment> plan_segments(std::span<const WeightRows> parts, DType dtype, bool rounds_input) {
  std::vector<Segment> segments;
  int row = 0;
  for (const WeightRows& part : parts) {
    const WeightFormat format = held_format(part.format, part.cols, dtype);
    for (const int end = row + part.rows; row < end;) {
      if (segments.empty() || segments.back().format != format || room_in(segments.back(), 1) == 0) {
        segments.push_back(start_segment(format, row, part.cols));
      }
      const int count = room_in(segments.back(), end - row);
      segments.back().rows += count;
      row += count;
    }
  }

  // FP8 tensor cores take such a matrix as it is.
  Segment& first = segments.front();
  if (rounds_input && segments.size() == 1 && first.format == WeightFormat::fp8(DType::f32) &&
      first.cols % kUnitCols == 0) {
    first.unit_stride = kLineBytes;
    first.line_stride = first.cols;
  }
  return segments;
}

}  // namespace impasto::cuda
