#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "core/tensor.hpp"

// How checkpoints store a matrix, and the plain code that defines what each format means.

namespace impasto {

enum class Scheme : uint8_t {
  plain,   ///< Floating-point values.
  affine,  ///< scale * code + bias, with unsigned codes of 2 to 8 bits.
  mxfp4,   ///< E2M1 * 2^(scale - 127), in groups of 32.
  mxfp8,   ///< E4M3 * 2^(scale - 127), in groups of 32.
  nvfp4,   ///< E2M1 * scale, with an E4M3 scale for each 16.
  fp8,     ///< E4M3 * scale.
};

struct WeightFormat {
  Scheme scheme = Scheme::plain;
  DType dtype = DType::f32;  ///< Of plain values, and of the scales and biases of affine and fp8.
  int bits = 0;              ///< Of a code.
  int group = 0;             ///< The columns that share a scale; it divides a row. 0, for fp8 alone, is the whole row.

  static constexpr WeightFormat plain(DType dtype) {
    return {Scheme::plain, dtype, static_cast<int>(8 * size_of(dtype))};
  }
  static constexpr WeightFormat affine(int bits, int group, DType dtype) {
    return {Scheme::affine, dtype, bits, group};
  }
  static constexpr WeightFormat mxfp4() { return {Scheme::mxfp4, DType::f32, 4, 32}; }
  static constexpr WeightFormat mxfp8() { return {Scheme::mxfp8, DType::f32, 8, 32}; }
  static constexpr WeightFormat nvfp4() { return {Scheme::nvfp4, DType::f32, 4, 16}; }
  static constexpr WeightFormat fp8(DType dtype, int group = 0) { return {Scheme::fp8, dtype, 8, group}; }

  constexpr bool is_packed() const { return scheme != Scheme::plain; }
  constexpr bool has_float_scales() const { return scheme == Scheme::affine || scheme == Scheme::fp8; }
  constexpr int group_size(int cols) const { return group > 0 ? group : cols; }

  // The bytes of one row.
  constexpr size_t code_bytes(int cols) const { return static_cast<size_t>(cols) * bits / 8; }
  constexpr size_t scale_bytes(int cols) const {
    return is_packed() ? cols / group_size(cols) * (has_float_scales() ? size_of(dtype) : 1) : 0;
  }
  constexpr size_t bias_bytes(int cols) const { return scheme == Scheme::affine ? scale_bytes(cols) : 0; }
  constexpr size_t row_bytes(int cols) const { return code_bytes(cols) + scale_bytes(cols) + bias_bytes(cols); }

  bool operator==(const WeightFormat&) const = default;
};

constexpr bool is_affine_bits(int bits) { return bits >= 2 && bits <= 8 && bits != 7; }
constexpr bool is_affine_group(int group) { return group == 32 || group == 64 || group == 128; }

/// For people: "bfloat16", "4-bit", "mxfp4".
std::string name_of(const WeightFormat& format);

/// Consecutive rows of a matrix in host memory of any alignment. A row's codes are one little-endian stream of bits.
struct WeightRows {
  WeightFormat format;
  int rows = 0;
  int cols = 0;
  const std::byte* codes = nullptr;
  const std::byte* scales = nullptr;
  const std::byte* biases = nullptr;
  float factor = 1;  ///< Multiplies every scale: the second level of ModelOpt's nvfp4. 1 for other schemes.

  /// Views a dense tensor.
  static WeightRows of(const Tensor& tensor);

  WeightRows slice(int first, int count) const;
  size_t bytes() const { return rows * format.row_bytes(cols); }
};

void decode_row(const WeightRows& weights, int row, std::span<float> values);

bool are_finite(std::span<const float> values);

/// Quantizes a row as MLX does, or for fp8 as compressed-tensors does. Each target takes the format's bytes for it.
void encode_row(const WeightFormat& format, std::span<const float> values, std::byte* codes, std::byte* scales,
                std::byte* biases);

/// Rounds the input row of a product to the format of its weights, which is fp8, mxfp8 or nvfp4. With fp8 the whole row
/// has one float32 scale, its greatest magnitude over 448.
void round_input(Scheme scheme, std::span<float> values);

float e4m3_to_float(uint8_t code);
float e2m1_to_float(uint8_t code);
/// These round to nearest, ties to even, and saturate.
uint8_t float_to_e4m3(float value);
uint8_t float_to_e2m1(float value);

}  // namespace impasto
