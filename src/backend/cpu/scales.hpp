#pragma once

#include <array>
#include <bit>
#include <cstring>

#include "core/weight_format.hpp"

// The scales and biases of packed weights, read quickly enough for inner loops.

namespace impasto::cpu {

template <typename T>
T read_unaligned(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <size_t Count>
std::array<float, Count> tabulate(float (*value_of)(uint8_t)) {
  std::array<float, Count> values{};
  for (size_t code = 0; code < Count; ++code) values[code] = value_of(code);
  return values;
}

inline const std::array<float, 256>& e4m3_values() {
  static const auto kValues = tabulate<256>(e4m3_to_float);
  return kValues;
}

inline const std::array<float, 16>& e2m1_values() {
  static const auto kValues = tabulate<16>(e2m1_to_float);
  return kValues;
}

[[gnu::always_inline]] inline float scale_at(const WeightFormat& format, const std::byte* scales, size_t index) {
  if (!format.has_float_scales()) {
    const auto code = static_cast<uint32_t>(scales[index]);
    if (format.scheme == Scheme::nvfp4) return e4m3_values()[code];
    return code == 0 ? 0x1p-127F : std::bit_cast<float>(code << 23);
  }
  if (format.dtype == DType::f32) return read_unaligned<float>(scales + 4 * index);
  const auto bits = read_unaligned<uint16_t>(scales + 2 * index);
  return format.dtype == DType::bf16 ? bf16_to_float(bits) : f16_to_float(bits);
}

}  // namespace impasto::cpu
