#include <algorithm>

#include "backend/cuda/hopper/product_block.cuh"

namespace impasto::cuda {
namespace {

constexpr int kLoaderThreads = 2 * kWarp;
constexpr int kMostThreads = 2 * kWarpgroup + kLoaderThreads;
/// Beside another branch, the small kernels of that one need room too.
constexpr size_t kMostSharedBytesBeside = size_t{192} << 10;
/// With more tiles of input than this, those that share weights no longer read them at the same moment.
constexpr int kMostTilesInStep = 8;

/// Tiles that share weights are neighbours, so that they run together and memory is read once.
struct TileGrid {
  int input_tiles;
  int output_tiles;
  int splits;
  int steps;
  Eviction eviction;

  constexpr int count() const { return input_tiles * output_tiles * splits; }
};

template <typename T, int kRows>
__global__ void __launch_bounds__(kMostThreads, kRows <= 64 ? 2 : 1)
    dense_kernel(const __grid_constant__ TensorMap weight_map, const __grid_constant__ TensorMap input_map,
                 const __grid_constant__ TiledProduct product, const __grid_constant__ BlockLayout layout,
                 TileGrid grid) {
  let_next_start();
  ProductBlock<T> block(layout, 1);
  const auto for_each_tile = [&](auto work) {
    for (int index = blockIdx.x; index < grid.count(); index += gridDim.x) {
      const int first_row = index % grid.input_tiles * kRows;
      const int output = index / grid.input_tiles % grid.output_tiles * layout.outputs(product.gated);
      const int split = index / grid.input_tiles / grid.output_tiles;
      work(Tile{output, output, split * grid.steps / grid.splits, (split + 1) * grid.steps / grid.splits,
                min(product.in.values.rows - first_row, kRows)},
           first_row, split);
    }
  };

  const int loader = block.loader_index();
  if (loader < 0) {
    await_inputs();
    for_each_tile([&](const Tile& tile, int first_row, int split) {
      const int row = first_row + thread_index();
      block.template multiply<kRows>(product, tile, {row, split * product.in.values.rows + row});
    });
  } else if (loader == 0) {
    if (!elect_one()) return;
    for_each_tile([&](const Tile& tile, int, int) { block.load_weights(product, weight_map, tile, grid.eviction); });
  } else if (elect_one()) {
    prefetch_map(input_map);
    await_inputs();
    for_each_tile([&](const Tile& tile, int first_row, int) {
      block.load_input(tile, [&](int col, uint32_t target, Barrier& filled) {
        filled.arrive_and_expect(kRows * kTileRowBytes);
        load_tile(target, input_map, col, first_row, filled);
      });
    });
  }
}

template <typename T, size_t kIndex = 0>
auto kernel_for(int input_rows) {
  if constexpr (kIndex + 1 < kTileInputRows.size()) {
    if (input_rows > kTileInputRows[kIndex]) return kernel_for<T, kIndex + 1>(input_rows);
  }
  return dense_kernel<T, kTileInputRows[kIndex]>;
}

}  // namespace

void multiply_tiles(Stream& stream, const TiledProduct& product, const Tiling& tiling, int processors) {
  const bool is_alone = processors == stream.device().processors;
  const BlockLayout layout(tiling.weight_rows, tiling.input_rows, is_alone ? kMostSharedBytes : kMostSharedBytesBeside);
  const int input_tiles = ceil_div(product.in.values.rows, tiling.input_rows);
  const TileGrid grid{input_tiles, ceil_div(product.out.cols, layout.outputs(product.gated)), tiling.splits,
                      ceil_div(product.in.row_bytes(), kTileRowBytes),
                      input_tiles <= kMostTilesInStep ? Eviction::first : Eviction::normal};
  // Even processors with no tile get a block, or those of a small kernel that starts early would crowd onto them.
  const Grid blocks{dim3(processors), layout.multipliers() + kLoaderThreads, layout.shared_bytes()};
  with_element_type(product.in, [&]<typename T>(T) {
    stream.launch(kernel_for<T>(tiling.input_rows), blocks, map_of(product.weights, tiling.weight_rows / 2),
                  map_of(product.in, tiling.input_rows), product, layout, grid);
  });
}

}  // namespace impasto::cuda
