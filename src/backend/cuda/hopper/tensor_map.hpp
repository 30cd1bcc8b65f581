#pragma once

#include <cstddef>
#include <initializer_list>

#include <cuda.h>

namespace impasto::cuda {

/// The width of a swizzled tile's rows.
inline constexpr int kTileRowBytes = 128;
/// Tiles start at multiples of this in shared memory: the eight rows after which the swizzle repeats.
inline constexpr int kTileAlignment = 8 * kTileRowBytes;

/// Tells the copy engine how to cut an array into tiles. A kernel takes it as a `const __grid_constant__` parameter.
using TensorMap = CUtensorMap;

struct MapAxis {
  size_t size = 0;
  size_t stride_bytes = 0;  ///< A multiple of 16. Ignored for the first axis, which is dense.
  int tile = 1;             ///< At most 256. Along the first axis a tile is kTileRowBytes long.
};

/// Up to five axes, the innermost first, over elements of 1, 2 or 4 bytes at a multiple of 16. Tiles arrive swizzled as
/// wgmma reads them and as swizzled<8>() describes, with zeros for what lies outside the array.
TensorMap make_tensor_map(const void* data, size_t element_bytes, std::initializer_list<MapAxis> axes);

}  // namespace impasto::cuda
