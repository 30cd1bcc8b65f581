#include "core/dtype.hpp"

#include <cmath>
#include <cstring>

namespace impasto {
namespace {

template <typename Stored, typename Convert>
void read_as(const void* source, std::span<float> values, Convert convert) {
  for (size_t i = 0; i < values.size(); ++i) {
    Stored stored;
    std::memcpy(&stored, static_cast<const std::byte*>(source) + i * sizeof stored, sizeof stored);
    values[i] = convert(stored);
  }
}

template <typename Convert>
void write_as(std::span<const float> values, void* target, Convert convert) {
  for (size_t i = 0; i < values.size(); ++i) {
    const auto stored = convert(values[i]);
    std::memcpy(static_cast<std::byte*>(target) + i * sizeof stored, &stored, sizeof stored);
  }
}

}  // namespace

std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return "float32";
    case DType::f16: return "float16";
    case DType::bf16: return "bfloat16";
    case DType::i32: return "int32";
  }
  return {};
}

float f16_to_float(uint16_t bits) {
  const uint32_t magnitude = (bits & 0x7FFFU) << 13;
  // Multiplying by 2^112 moves the exponent's bias, and normalizes subnormals on the way.
  const float value = (bits & 0x7C00) == 0x7C00 ? std::bit_cast<float>(magnitude | 0x7F800000)
                                                : std::bit_cast<float>(magnitude) * 0x1p112F;
  return (bits & 0x8000) != 0 ? -value : value;
}

uint16_t float_to_f16(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return static_cast<uint16_t>(sign | 0x7E00);
  if (magnitude >= 65520.0F) return static_cast<uint16_t>(sign | 0x7C00);
  if (magnitude < 0x1p-14F) return static_cast<uint16_t>(sign | static_cast<uint32_t>(std::rint(magnitude * 0x1p24F)));
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - (112U << 23);
  return static_cast<uint16_t>(sign | (bits + 0xFFF + (bits >> 13 & 1)) >> 13);
}

void read_floats(const void* source, DType dtype, std::span<float> values) {
  switch (dtype) {
    case DType::f32: read_as<float>(source, values, [](float x) { return x; }); break;
    case DType::f16: read_as<uint16_t>(source, values, f16_to_float); break;
    case DType::bf16: read_as<uint16_t>(source, values, bf16_to_float); break;
    case DType::i32: read_as<int32_t>(source, values, [](int32_t x) { return static_cast<float>(x); }); break;
  }
}

void write_floats(std::span<const float> values, DType dtype, void* target) {
  switch (dtype) {
    case DType::f32: write_as(values, target, [](float x) { return x; }); break;
    case DType::f16: write_as(values, target, float_to_f16); break;
    case DType::bf16: write_as(values, target, float_to_bf16); break;
    case DType::i32: write_as(values, target, [](float x) { return static_cast<int32_t>(x); }); break;
  }
}

}  // namespace impasto
