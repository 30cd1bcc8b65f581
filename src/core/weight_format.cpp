#include "core/weight_format.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

namespace impasto {
namespace {

constexpr float kLargestE4m3 = 448;
constexpr float kLargestE2m1 = 6;
constexpr int kExponentBias = 127;

/// The magnitude's code in a type with this many mantissa bits, whose least normal number is 2^least_exponent.
int encode_magnitude(float magnitude, int mantissa_bits, int least_exponent) {
  const int exponent =
      std::max(static_cast<int>(std::bit_cast<uint32_t>(magnitude) >> 23) - kExponentBias, least_exponent);
  const auto per_step = std::bit_cast<float>(static_cast<uint32_t>(kExponentBias + mantissa_bits - exponent) << 23);
  return ((exponent - least_exponent) << mantissa_bits) + static_cast<int>(std::rint(magnitude * per_step));
}

float decode_magnitude(int code, int mantissa_bits, int least_exponent) {
  const int exponent = std::max((code >> mantissa_bits) - 1, 0);
  return std::ldexp(static_cast<float>(code - (exponent << mantissa_bits)), exponent + least_exponent - mantissa_bits);
}

uint8_t read_code(const std::byte* codes, int bits, size_t index) {
  const size_t bit = index * bits;
  auto word = static_cast<unsigned>(codes[bit / 8]);
  if (bit % 8 + bits > 8) word |= static_cast<unsigned>(codes[bit / 8 + 1]) << 8;
  return static_cast<uint8_t>(word >> bit % 8 & ((1U << bits) - 1));
}

/// The target must be zero.
void write_code(std::byte* codes, int bits, size_t index, unsigned code) {
  const size_t bit = index * bits;
  codes[bit / 8] |= static_cast<std::byte>(code << bit % 8);
  if (bit % 8 + bits > 8) codes[bit / 8 + 1] |= static_cast<std::byte>(code >> (8 - bit % 8));
}

float read_scale(const WeightFormat& format, const std::byte* scales, size_t index) {
  if (format.scheme == Scheme::nvfp4) return e4m3_to_float(static_cast<uint8_t>(scales[index]));
  if (!format.has_float_scales()) return std::ldexp(1.0F, static_cast<int>(scales[index]) - kExponentBias);
  float scale = 0;
  read_floats(scales + index * size_of(format.dtype), format.dtype, {&scale, 1});
  return scale;
}

void write_scale(const WeightFormat& format, std::byte* scales, size_t index, float scale) {
  if (format.has_float_scales()) {
    write_floats({&scale, 1}, format.dtype, scales + index * size_of(format.dtype));
  } else if (format.scheme == Scheme::nvfp4) {
    scales[index] = std::byte{float_to_e4m3(scale)};
  } else {
    const float exponent = std::clamp<float>(std::ceil(std::log2(scale)), -kExponentBias, kExponentBias);
    scales[index] = static_cast<std::byte>(static_cast<int>(exponent) + kExponentBias);
  }
}

struct Line {
  float scale;
  float bias;
};

/// Puts the value of greatest magnitude, and zero, exactly on a code.
Line fit_line(std::span<const float> values, float most_code) {
  const auto [least, greatest] = std::ranges::minmax(values);
  const bool is_least_larger = std::abs(least) > std::abs(greatest);
  const float scale = std::max((greatest - least) / most_code, 1e-7F) * (is_least_larger ? 1.0F : -1.0F);
  const float edge = is_least_larger ? least : greatest;
  const float steps = std::rint(edge / scale);
  return steps == 0 ? Line{scale, 0} : Line{edge / steps, edge};
}

float greatest_magnitude(std::span<const float> values) {
  float greatest = 0;
  for (const float value : values) greatest = std::max(greatest, std::abs(value));
  return greatest;
}

}  // namespace

float e4m3_to_float(uint8_t code) {
  if ((code & 0x7F) == 0x7F) return std::numeric_limits<float>::quiet_NaN();
  const float magnitude = decode_magnitude(code & 0x7F, 3, -6);
  return code >= 0x80 ? -magnitude : magnitude;
}

float e2m1_to_float(uint8_t code) {
  const float magnitude = decode_magnitude(code & 7, 1, 0);
  return code >= 8 ? -magnitude : magnitude;
}

uint8_t float_to_e4m3(float value) {
  if (std::isnan(value)) return 0x7F;
  return encode_magnitude(std::min(std::abs(value), kLargestE4m3), 3, -6) | (std::signbit(value) ? 0x80 : 0);
}

uint8_t float_to_e2m1(float value) {
  return encode_magnitude(std::fmin(std::abs(value), kLargestE2m1), 1, 0) | (std::signbit(value) ? 8 : 0);
}

std::string name_of(const WeightFormat& format) {
  switch (format.scheme) {
    case Scheme::affine: return std::to_string(format.bits) + "-bit";
    case Scheme::mxfp4: return "mxfp4";
    case Scheme::mxfp8: return "mxfp8";
    case Scheme::nvfp4: return "nvfp4";
    case Scheme::fp8: return "fp8";
    case Scheme::plain: break;
  }
  return std::string(name_of(format.dtype));
}

WeightRows WeightRows::of(const Tensor& tensor) {
  return {WeightFormat::plain(tensor.dtype), tensor.rows, tensor.cols, static_cast<const std::byte*>(tensor.data)};
}

WeightRows WeightRows::slice(int first, int count) const {
  return {.format = format,
          .rows = count,
          .cols = cols,
          .codes = codes + first * format.code_bytes(cols),
          .scales = scales + first * format.scale_bytes(cols),
          .biases = biases + first * format.bias_bytes(cols),
          .factor = factor};
}

void decode_row(const WeightRows& weights, int row, std::span<float> values) {
  static const auto kSmallFloats = [] {
    std::array<std::array<float, 256>, 2> tables{};
    for (int code = 0; code < 256; ++code) {
      tables[0][code] = e2m1_to_float(code & 15);
      tables[1][code] = e4m3_to_float(code);
    }
    return tables;
  }();
  const WeightRows stored = weights.slice(row, 1);
  const WeightFormat& format = weights.format;
  if (!format.is_packed()) {
    read_floats(stored.codes, format.dtype, values);
    return;
  }
  const bool is_affine = format.scheme == Scheme::affine;
  const std::array<float, 256>& small_floats = kSmallFloats[format.bits == 8 ? 1 : 0];
  const size_t size = format.group_size(weights.cols);
  for (size_t group = 0; group * size < values.size(); ++group) {
    const float scale = read_scale(format, stored.scales, group) * weights.factor;
    const float bias = is_affine ? read_scale(format, stored.biases, group) : 0;
    for (size_t i = group * size; i < (group + 1) * size; ++i) {
      const uint8_t code = read_code(stored.codes, format.bits, i);
      values[i] = is_affine ? scale * static_cast<float>(code) + bias : scale * small_floats[code];
    }
  }
}

bool are_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

void encode_row(const WeightFormat& format, std::span<const float> values, std::byte* codes, std::byte* scales,
                std::byte* biases) {
  if (!format.is_packed()) {
    write_floats(values, format.dtype, codes);
    return;
  }
  const auto cols = static_cast<int>(values.size());
  std::fill_n(codes, format.code_bytes(cols), std::byte{});
  const size_t size = format.group_size(cols);
  for (size_t group = 0; group * size < values.size(); ++group) {
    const std::span<const float> members = values.subspan(group * size, size);
    const auto write_codes = [&](const auto& code_of) {
      for (size_t i = 0; i < size; ++i) write_code(codes, format.bits, group * size + i, code_of(members[i]));
    };
    if (format.scheme == Scheme::affine) {
      const auto most_code = static_cast<float>((1 << format.bits) - 1);
      const Line line = fit_line(members, most_code);
      write_scale(format, scales, group, line.scale);
      write_scale(format, biases, group, line.bias);
      write_codes([&](float x) {
        return static_cast<unsigned>(std::fmin(std::fmax(std::rint((x - line.bias) / line.scale), 0.0F), most_code));
      });
      continue;
    }
    write_scale(format, scales, group, greatest_magnitude(members) / (format.bits == 8 ? kLargestE4m3 : kLargestE2m1));
    const float scale = read_scale(format, scales, group);
    if (scale == 0) continue;
    write_codes([&](float x) { return format.bits == 8 ? float_to_e4m3(x / scale) : float_to_e2m1(x / scale); });
  }
}

void round_input(Scheme scheme, std::span<float> values) {
  const WeightFormat format = scheme == Scheme::fp8     ? WeightFormat::fp8(DType::f32)
                              : scheme == Scheme::mxfp8 ? WeightFormat::mxfp8()
                                                        : WeightFormat::nvfp4();
  const auto cols = static_cast<int>(values.size());
  std::vector<std::byte> bytes(format.row_bytes(cols));
  std::byte* scales = bytes.data() + format.code_bytes(cols);
  encode_row(format, values, bytes.data(), scales, nullptr);
  decode_row({format, 1, cols, bytes.data(), scales}, 0, values);
}

}  // namespace impasto
