#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace impasto {

enum class DType : uint8_t { f32, f16, bf16, i32 };

constexpr size_t size_of(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16 ? 2 : 4; }

/// PyTorch's name for the type: "bfloat16".
std::string_view name_of(DType dtype);

constexpr float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }

/// Rounds to nearest, ties to even.
constexpr uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return static_cast<uint16_t>(bits >> 16 | 0x40);
  return static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

float f16_to_float(uint16_t bits);

/// Rounds to nearest, ties to even.
uint16_t float_to_f16(float value);

/// Plain conversions between host memory of any alignment and floats; not for hot paths.
void read_floats(const void* source, DType dtype, std::span<float> values);
void write_floats(std::span<const float> values, DType dtype, void* target);

}  // namespace impasto
