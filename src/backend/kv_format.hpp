#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/dtype.hpp"

namespace impasto {

enum class KvScheme : uint8_t {
  plain,       ///< The back end's cache type.
  uniform,     ///< MLX's affine quantization: scale * code + bias, with a scale and a bias for each group.
  turboquant,  ///< A length, and the codes of the rotated direction. See kv_turboquant.hpp.
};

/// Packed pages clamp each element to this magnitude, so that whatever they decode to fits float16.
inline constexpr float kLargestPackedElement = 32768;

/// How one head's key and value of one token are stored.
struct KvFormat {
  KvScheme scheme = KvScheme::plain;
  int key_bits = 0;
  int value_bits = 0;
  int group = 0;  ///< The elements that share a scale. 0 in the schemes with no groups.

  static constexpr KvFormat uniform(int bits, int group) { return {KvScheme::uniform, bits, bits, group}; }
  static constexpr KvFormat turboquant(int key_bits, int value_bits) {
    return {KvScheme::turboquant, key_bits, value_bits};
  }
  /// From kv_bits, kv_quant_scheme and kv_group_size. Refuses values that no model could take.
  static KvFormat from_options(std::optional<float> bits, std::string_view scheme, int group_size);

  /// Refuses a size of head that the format cannot hold.
  void check_head_size(int head_size) const;

  constexpr bool is_packed() const { return scheme != KvScheme::plain; }

  /// The type of the scales and biases, or of the lengths.
  constexpr DType factor_dtype(DType cache_dtype) const {
    return scheme == KvScheme::uniform && cache_dtype == DType::f32 ? DType::f32 : DType::f16;
  }
  /// How many of those a key or a value has.
  constexpr int factors(int head_size) const { return scheme == KvScheme::uniform ? 2 * (head_size / group) : 1; }
  static constexpr int code_words(int head_size, int bits) { return (head_size * bits + 31) / 32; }

  /// Of the key and the value together.
  constexpr size_t head_bytes(int head_size, DType cache_dtype) const {
    if (!is_packed()) return 2 * size_of(cache_dtype) * head_size;
    return sizeof(uint32_t) * (code_words(head_size, key_bits) + code_words(head_size, value_bits)) +
           2 * size_of(factor_dtype(cache_dtype)) * factors(head_size);
  }

  bool operator==(const KvFormat&) const = default;
};

/// For people, and different for each format: "4-bit in groups of 64", "3.5-bit TurboQuant".
std::string name_of(const KvFormat& format);

/// What the pages of one cache group hold. The default is floats in every layer.
struct KvPacking {
  KvFormat format;
  int packed_layers = 0;  ///< The first of a page. Those after them are plain.

  /// `ends_model` says that the last of the group's layers is the last of a model with more than two. TurboQuant leaves
  /// that one plain.
  static constexpr KvPacking of(const KvFormat& format, int layers, bool ends_model) {
    const int packed = format.scheme == KvScheme::turboquant && ends_model ? layers - 1 : layers;
    return format.is_packed() && packed > 0 ? KvPacking{format, packed} : KvPacking{};
  }

  constexpr KvFormat format_of(int layer) const { return layer < packed_layers ? format : KvFormat{}; }

  bool operator==(const KvPacking&) const = default;
};

}  // namespace impasto
