#include "core/weight_format.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

namespace impasto {
namespace {

constexpr float kLargestE4m3 = 448;
constexpr float kLargestE2m1 = 6;
constexpr int kExponentBias = 127;

// The encoder's loops have no branches and call nothing, so that they vectorize for any processor.

float lesser(float a, float b) { return a < b ? a : b; }
float greater(float a, float b) { return a > b ? a : b; }

/// value / 2^exponent, rounded to nearest with ties to even, for a quotient from 0 to 2^23. The addition rounds.
int32_t count_steps(float value, int32_t exponent) {
  const int32_t base = (exponent + kExponentBias + 23) << 23;
  return std::bit_cast<int32_t>(value + std::bit_cast<float>(base)) - base;
}

/// The magnitude's code in a type with this many mantissa bits, whose least normal number is 2^least_exponent.
int32_t encode_magnitude(float magnitude, int mantissa_bits, int least_exponent) {
  const int32_t exponent = std::max((std::bit_cast<int32_t>(magnitude) >> 23) - kExponentBias, least_exponent);
  return ((exponent - least_exponent) << mantissa_bits) + count_steps(magnitude, exponent - mantissa_bits);
}

uint8_t encode_e4m3(float value) {
  const int32_t code = encode_magnitude(lesser(std::abs(value), kLargestE4m3), 3, -6);
  return std::isnan(value) ? 0x7F : code | (std::bit_cast<uint32_t>(value) >> 31 << 7);
}

uint8_t encode_e2m1(float value) {
  return encode_magnitude(lesser(std::abs(value), kLargestE2m1), 1, 0) | (std::bit_cast<uint32_t>(value) >> 31 << 3);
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

/// Eight codes fill `bits` whole bytes.
void pack_codes(std::span<const uint8_t> codes, int bits, std::byte* target) {
  if (bits == 8) {
    std::memcpy(target, codes.data(), codes.size());
  } else if (bits == 4) {
    for (size_t i = 0; i < codes.size() / 2; ++i)
      target[i] = static_cast<std::byte>(codes[2 * i] | codes[2 * i + 1] << 4);
  } else {
    for (size_t first = 0; first < codes.size(); first += 8, target += bits) {
      uint64_t word = 0;
      for (int i = 0; i < 8; ++i) word |= uint64_t{codes[first + i]} << i * bits;
      for (int i = 0; i < bits; ++i) target[i] = static_cast<std::byte>(word >> 8 * i);
    }
  }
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

/// The least and the greatest. A NaN is passed over.
std::pair<float, float> extremes(std::span<const float> values) {
  constexpr size_t kLanes = 8;
  std::array<float, kLanes> least{};
  std::array<float, kLanes> greatest{};
  least.fill(std::numeric_limits<float>::infinity());
  greatest.fill(-least[0]);
  const auto take = [&](size_t lane, float value) {
    least[lane] = lesser(value, least[lane]);
    greatest[lane] = greater(value, greatest[lane]);
  };
  size_t done = 0;
  for (; done + kLanes <= values.size(); done += kLanes) {
#pragma GCC unroll 1
    for (size_t lane = 0; lane < kLanes; ++lane) take(lane, values[done + lane]);
  }
  for (; done < values.size(); ++done) take(0, values[done]);
  return {std::ranges::min(least), std::ranges::max(greatest)};
}

struct Line {
  float scale;
  float bias;
};

/// Puts the value of greatest magnitude, and zero, exactly on a code.
Line fit_line(std::span<const float> values, float most_code) {
  const auto [least, greatest] = extremes(values);
  const bool is_least_larger = std::abs(least) > std::abs(greatest);
  const float scale = std::max((greatest - least) / most_code, 1e-7F) * (is_least_larger ? 1.0F : -1.0F);
  const float edge = is_least_larger ? least : greatest;
  const float steps = std::rint(edge / scale);
  return steps == 0 ? Line{scale, 0} : Line{edge / steps, edge};
}

/// Writes the group's scale and bias, and one code for each of its values, which it overwrites.
void encode_group(const WeightFormat& format, std::span<float> values, size_t group, uint8_t* codes, std::byte* scales,
                  std::byte* biases) {
  if (format.scheme == Scheme::affine) {
    const auto most_code = static_cast<float>((1 << format.bits) - 1);
    const Line line = fit_line(values, most_code);
    write_scale(format, scales, group, line.scale);
    write_scale(format, biases, group, line.bias);
    std::ranges::transform(values, codes, [=](float x) {
      return static_cast<uint8_t>(count_steps(lesser(greater((x - line.bias) / line.scale, 0), most_code), 0));
    });
    return;
  }
  const auto [least, greatest] = extremes(values);
  write_scale(format, scales, group,
              std::max({0.0F, -least, greatest}) / (format.bits == 8 ? kLargestE4m3 : kLargestE2m1));
  const float scale = read_scale(format, scales, group);
  if (scale == 0) return;
  for (float& value : values) value /= scale;
  if (format.scheme == Scheme::fp8 && format.dtype != DType::f32) {
    // compressed-tensors divides in the checkpoint's type.
    std::vector<uint16_t> quotients(values.size());
    write_floats(values, format.dtype, quotients.data());
    read_floats(quotients.data(), format.dtype, values);
  }
  if (format.bits == 8) {
    std::ranges::transform(values, codes, [](float x) { return encode_e4m3(x); });
  } else {
    std::ranges::transform(values, codes, [](float x) { return encode_e2m1(x); });
  }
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

uint8_t float_to_e4m3(float value) { return encode_e4m3(value); }
uint8_t float_to_e2m1(float value) { return encode_e2m1(value); }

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
  constexpr uint32_t kExponent = 0x7F800000;
  uint32_t others = 0;
  for (const float value : values) others |= (std::bit_cast<uint32_t>(value) & kExponent) == kExponent ? 1U : 0U;
  return others == 0;
}

void encode_row(const WeightFormat& format, std::span<const float> values, std::byte* codes, std::byte* scales,
                std::byte* biases) {
  if (!format.is_packed()) {
    write_floats(values, format.dtype, codes);
    return;
  }
  std::vector<float> scratch(values.begin(), values.end());
  std::vector<uint8_t> unpacked(values.size());
  const size_t size = format.group_size(static_cast<int>(values.size()));
  for (size_t group = 0; group * size < values.size(); ++group) {
    encode_group(format, std::span(scratch).subspan(group * size, size), group, &unpacked[group * size], scales,
                 biases);
  }
  pack_codes(unpacked, format.bits, codes);
}

void round_input(Scheme scheme, std::span<float> values) {
  WeightFormat format = WeightFormat::nvfp4();
  if (scheme == Scheme::fp8) format = WeightFormat::fp8(DType::f32);
  if (scheme == Scheme::mxfp8) format = WeightFormat::mxfp8();
  const auto cols = static_cast<int>(values.size());
  std::vector<std::byte> bytes(format.row_bytes(cols));
  std::byte* scales = bytes.data() + format.code_bytes(cols);
  encode_row(format, values, bytes.data(), scales, nullptr);
  decode_row({format, 1, cols, bytes.data(), scales}, 0, values);
}

}  // namespace impasto
