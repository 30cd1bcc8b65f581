#include "backend/cpu/integer/panels.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "backend/cpu/scales.hpp"

namespace impasto::cpu {
namespace {

constexpr int kLargestGroup = 128;

/// A word of each row.
using Line = std::array<uint32_t, kPanelLanes>;
using GroupLines = std::array<Line, kLargestGroup / kQuad + 1>;

/// One byte for each code of a quad, from the rows' streams of bits.
Line spread_quad(const GroupLines& streams, int bits, int quad) {
  const int start = quad * kQuad * bits;
  const Line& first = streams[start / 32];
  const Line& second = streams[start / 32 + 1];
  const int shift = start % 32;
  const uint32_t pair = (1U << 2 * bits) - 1;
  const uint32_t single = ((1U << bits) - 1) * 0x10001;
  Line codes;
  for (int lane = 0; lane < kPanelLanes; ++lane) {
    const uint32_t word = first[lane] >> shift | second[lane] << 1 << (31 - shift);
    const uint32_t pairs = (word & pair) | (word >> 2 * bits & pair) << 16;
    codes[lane] = (pairs & single) | (pairs >> bits & single) << 8;
  }
  return codes;
}

void add_to_plane(const Line& codes, int first_bit, Plane plane, int quad, std::byte* group) {
  std::byte* place = group + plane.offset_of(quad);
  const int shift = plane.shift_of(quad);
  Line line = shift == 0 ? Line{} : read_unaligned<Line>(place);
  for (int lane = 0; lane < kPanelLanes; ++lane) line[lane] |= (codes[lane] >> first_bit & plane.mask()) << shift;
  std::memcpy(place, line.data(), sizeof line);
}

void copy_scale(const std::byte* from, size_t bytes, std::byte* to) {
  switch (bytes) {  // A copy of a known size is one instruction.
    case 1: *to = *from; break;
    case 2: std::memcpy(to, from, 2); break;
    default: std::memcpy(to, from, 4);
  }
}

uint32_t read_plane(const std::byte* lane, Plane plane, int quad) {
  return read_unaligned<uint32_t>(lane + plane.offset_of(quad)) >> plane.shift_of(quad) & plane.mask();
}

}  // namespace

bool fits_panels(const WeightFormat& format) {
  if (format.scheme != Scheme::affine) return format.scheme == Scheme::mxfp4 || format.scheme == Scheme::nvfp4;
  return format.bits != 7 && (format.group == 32 || format.group == 64 || format.group == kLargestGroup);
}

void pack_panel(const WeightRows& weights, int first, std::byte* panel) {
  const WeightFormat format = weights.format;
  const GroupLayout layout(format);
  const size_t scale_bytes = format.scale_bytes(format.group);
  const size_t words = format.code_bytes(format.group) / 4;
  const size_t groups = weights.cols / format.group;
  GroupLines streams{};
  for (size_t group = 0; group < groups; ++group, panel += layout.bytes) {
    for (int lane = 0; lane < kPanelLanes; ++lane) {
      const size_t index = std::min(first + lane, weights.rows - 1) * groups + group;
      copy_scale(weights.scales + index * scale_bytes, scale_bytes, panel + lane * scale_bytes);
      if (format.scheme == Scheme::affine) {
        copy_scale(weights.biases + index * scale_bytes, scale_bytes, panel + layout.biases + lane * scale_bytes);
      }
      const std::byte* stream = weights.codes + 4 * index * words;
      for (size_t word = 0; word < words; ++word) streams[word][lane] = read_unaligned<uint32_t>(stream + 4 * word);
    }
    for (int quad = 0; quad < format.group / kQuad; ++quad) {
      const Line codes = spread_quad(streams, format.bits, quad);
      add_to_plane(codes, 0, layout.low, quad, panel);
      if (layout.high.bits > 0) add_to_plane(codes, layout.low.bits, layout.high, quad, panel);
    }
  }
}

void decode_lane(const Panels& panels, int row, int first, int count, float* out) {
  const WeightFormat format = panels.format;
  const GroupLayout layout(format);
  const Panels own = panels.slice(row, 1);
  const std::array<float, 16>& small_floats = e2m1_values();
  const std::byte* group = own.data + first / format.group * layout.bytes;
  for (int start = first % format.group; count > 0; start = 0, group += layout.bytes) {
    const int members = std::min(count, format.group - start);
    const std::byte* lane = group + kQuad * own.first_lane;
    std::array<uint8_t, kLargestGroup> codes;
    for (int i = 0; i < members; i += kQuad) {
      const int quad = (start + i) / kQuad;
      uint32_t word = read_plane(lane, layout.low, quad);
      if (layout.high.bits > 0) word |= read_plane(lane, layout.high, quad) << layout.low.bits;
      std::memcpy(&codes[i], &word, kQuad);
    }
    const float scale = scale_at(format, group, own.first_lane) * panels.factor;
    if (format.scheme == Scheme::affine) {
      const float bias = scale_at(format, group + layout.biases, own.first_lane);
      for (int i = 0; i < members; ++i) out[i] = scale * static_cast<float>(codes[i]) + bias;
    } else {
      for (int i = 0; i < members; ++i) out[i] = scale * small_floats[codes[i]];
    }
    out += members;
    count -= members;
  }
}

}  // namespace impasto::cpu
