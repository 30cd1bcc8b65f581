#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "backend/cpu/kernels.hpp"

// The order in which integer products read packed weights. It takes no more bits than the checkpoint's.
//
// A panel is 16 rows. It holds their groups one after the other: 16 scales, 16 biases if the format has any, and the
// codes. Unpacked, a cache line of codes is a quad, four neighbouring columns, of each row. That is the operand of the
// processors' dot-product instructions, and it gives each row a lane, so nothing is ever summed across lanes.

namespace impasto::cpu {

inline constexpr int kPanelLanes = 16;
inline constexpr int kQuad = 4;

/// Some of the bits of every code in a group. Each byte holds them for as many quads as fit.
struct Plane {
  int bits = 0;
  int start = 0;  ///< In bytes from the start of the group.

  int offset_of(int quad) const { return start + (quad * bits >> 3) * kCacheLine; }
  int shift_of(int quad) const { return quad * bits & 7; }
  uint32_t mask() const { return ((1U << bits) - 1) * 0x01010101; }
};

/// Where things lie in one group of a panel.
struct GroupLayout {
  explicit GroupLayout(const WeightFormat& format)
      : biases(kPanelLanes * static_cast<int>(format.scale_bytes(format.group))),
        low{static_cast<int>(std::bit_floor<unsigned>(format.bits)),
            format.scheme == Scheme::affine ? 2 * biases : biases},
        high{format.bits - low.bits, low.offset_of(format.group / kQuad)},
        bytes(high.offset_of(format.group / kQuad)) {}

  int biases;
  Plane low;
  Plane high;  ///< What a width that is no power of two has left over.
  int bytes;
};

/// Consecutive rows of a matrix that is held as panels.
struct Panels {
  WeightFormat format;
  int rows = 0;
  int cols = 0;
  const std::byte* data = nullptr;
  float factor = 1;
  int first_lane = 0;  ///< Of the first row, in the first panel.

  int count() const { return divide_up(first_lane + rows, kPanelLanes); }
  size_t panel_bytes() const { return kPanelLanes * format.row_bytes(cols); }
  size_t bytes() const { return rows * format.row_bytes(cols); }

  Panels slice(int first, int slice_rows) const {
    const int lane = first_lane + first;
    return {format, slice_rows, cols, data + lane / kPanelLanes * panel_bytes(), factor, lane % kPanelLanes};
  }
};

/// Whether the format's codes are small integers, in groups that the kernels know.
bool fits_panels(const WeightFormat& format);

/// Writes the panel that starts at row `first`. The last row fills any lanes that are left.
void pack_panel(const WeightRows& weights, int first, std::byte* panel);

/// Elements [first, first + count) of a row, as decode_row defines them. Both numbers are multiples of kQuad.
void decode_lane(const Panels& panels, int row, int first, int count, float* out);

}  // namespace impasto::cpu
