#pragma once

#include <array>
#include <cstdint>

namespace impasto::cuda {

/// The numbers of input rows that a tile may have.
inline constexpr std::array kTileInputRows{16, 32, 48, 64, 96, 128, 144, 256};

/// How a dense product is shared out among the processors.
struct Tiling {
  int weight_rows = 0;  ///< Of a tile: 64 for each warpgroup, of which there are one or two.
  int input_rows = 0;   ///< Of a tile.
  int splits = 1;       ///< The parts that the rows' length is cut into.
};

/// What it would take to add up the parts of a split product.
enum class Summing : uint8_t { impossible, by_own_kernel, by_next_kernel };

struct ProductShape {
  int input_rows = 0;
  int weight_rows = 0;
  int row_bytes = 0;
  Summing summing = Summing::impossible;
};

/// The tiling that a model of the H100 takes to be the quickest.
Tiling choose_tiling(const ProductShape& shape, int processors);

}  // namespace impasto::cuda
