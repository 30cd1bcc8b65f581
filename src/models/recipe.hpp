#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/weight_format.hpp"

namespace impasto {

/// What a matrix is for, as far as its precision is concerned.
enum class Role : uint8_t {
  product,
  table,   ///< Embeddings, which may also be the head.
  router,  ///< A small error here picks another expert.
  exact,   ///< No module that MLX could quantize.
};

/// Chooses the format that each floating-point matrix is turned into.
struct Recipe {
  WeightFormat format;  ///< Plain keeps all as they are. Its `dtype` is ignored.
  /// In MLX's formats, a matrix with one of these in its name gets 8 bits, as routers do.
  std::vector<std::string_view> eight_bit_modules;

  /// Whether it asks for this matrix to be packed.
  bool covers(std::string_view name, Role role) const;
  /// For a matrix that it covers. Plain if no group divides the width.
  WeightFormat format_for(std::string_view name, Role role, int cols, DType stored) const;
};

}  // namespace impasto
