// A convolution as a product whose input rows are a square of pixels. For each tap the copy engine fetches that square
// from a shifted place, with zeros beyond the picture's edges, so patches never exist in memory.
//
// Nor does an upsampled input. The outputs fall into four phases by the parities of their coordinates, and those of one
// phase meet a plain square of the input at each tap.

#include "backend/cuda/hopper/convolution.hpp"
#include "backend/cuda/hopper/product_block.cuh"
#include "backend/cuda/matrix.hpp"

namespace impasto::cuda {
namespace {

constexpr int kSide = 16;
constexpr int kPixels = kSide * kSide;
constexpr int kStepChannels = kTileRowBytes / 2;
constexpr int kThreads = 2 * kWarpgroup + 2 * kWarp;

struct Square {
  int x;  ///< Of its corner, among the outputs of its phase.
  int y;
  int phase_x;
  int phase_y;
};

/// Tiles that share pixels are neighbours, so that they run together and memory is read once.
struct SquareGrid {
  Window window;
  int zoom;
  int channels;
  int tap_steps;
  int out_width;
  int out_height;
  int output_tiles;
  int across;
  int down;

  explicit SquareGrid(const ConvolveOp& op)
      : window(op.window),
        zoom(op.window.upsamples ? 2 : 1),
        channels(op.in.cols),
        tap_steps(ceil_div(op.in.cols, kStepChannels)),
        out_width(op.out_width),
        out_height(op.out.rows / op.out_width),
        output_tiles(ceil_div(op.out.cols, kMostTileWeightRows)),
        across(ceil_div(out_width, zoom * kSide)),
        down(ceil_div(out_height, zoom * kSide)) {}

  /// Calls work(tile, square) for each of the block's.
  template <typename Work>
  __device__ void for_each_tile(Work work) const {
    const int count = output_tiles * zoom * zoom * across * down;
    for (int index = blockIdx.x; index < count; index += gridDim.x) {
      const int output = index % output_tiles * kMostTileWeightRows;
      const int phase = index / output_tiles % (zoom * zoom);
      const int square = index / output_tiles / (zoom * zoom);
      work(Tile{output, output, 0, window.size * window.size * tap_steps, kPixels},
           Square{square % across * kSide, square / across * kSide, phase % 2, phase / 2});
    }
  }

  __device__ int out_row(const Square& square, int pixel) const {
    const int x = (square.x + pixel % kSide) * zoom + square.phase_x;
    const int y = (square.y + pixel / kSide) * zoom + square.phase_y;
    return x < out_width && y < out_height ? y * out_width + x : TileResults::kNoRow;
  }

  // Each tap takes whole steps. In its last, zeros past the channels cancel the weights of the next tap.
  __device__ int tap_at(int col) const { return col / kStepChannels / tap_steps; }
  __device__ int channel_at(int col) const { return col - tap_at(col) * tap_steps * kStepChannels; }
  __device__ int shift(int phase, int tap) const { return (phase + tap - window.padding) >> (zoom - 1); }
};

template <typename T>
__global__ void __launch_bounds__(kThreads, 1)
    convolution_kernel(const __grid_constant__ TensorMap weight_map, const __grid_constant__ TensorMap input_map,
                       const __grid_constant__ TiledProduct product, const __grid_constant__ BlockLayout layout,
                       const __grid_constant__ SquareGrid grid) {
  let_next_start();
  ProductBlock<T> block(layout, 1);
  const int loader = block.loader_index();
  if (loader < 0) {
    await_inputs();
    grid.for_each_tile([&](const Tile& tile, const Square& square) {
      block.template multiply<kPixels>(product, tile, {0, grid.out_row(square, thread_index())});
    });
  } else if (loader == 0) {
    if (!elect_one()) return;
    grid.for_each_tile([&](const Tile& tile, const Square&) {
      block.load_weights(product, weight_map, tile, Eviction::normal,
                         [&](int col) { return grid.tap_at(col) * grid.channels + grid.channel_at(col); });
    });
  } else if (elect_one()) {
    prefetch_map(input_map);
    await_inputs();
    grid.for_each_tile([&](const Tile& tile, const Square& square) {
      block.load_input(tile, [&](int col, uint32_t target, Barrier& filled) {
        const int tap = grid.tap_at(col);
        filled.arrive_and_expect(kPixels * kTileRowBytes);
        load_tile(target, input_map, grid.channel_at(col),
                  square.x + grid.shift(square.phase_x, tap % grid.window.size),
                  square.y + grid.shift(square.phase_y, tap / grid.window.size), filled);
      });
    });
  }
}

TensorMap map_of_pixels(const Tensor& in, int width) {
  const size_t pixel_bytes = Factor{in}.stride_bytes();
  return make_tensor_map(in.data, size_of(in.dtype),
                         {{static_cast<size_t>(in.cols), 0, kStepChannels},
                          {static_cast<size_t>(width), pixel_bytes, kSide},
                          {static_cast<size_t>(in.rows / width), pixel_bytes * width, kSide}});
}

}  // namespace

void convolve_tiles(Stream& stream, const ConvolveOp& op) {
  const TiledProduct product{.in = {op.in},
                             .weights = {tensor_of(op.weight)},
                             .bias = op.bias.row<float>(0),
                             .accumulate = op.accumulate,
                             .out = op.out};
  const BlockLayout layout(kMostTileWeightRows, kPixels, kMostSharedBytes);
  stream.launch(op.in.dtype == DType::bf16 ? convolution_kernel<bf16> : convolution_kernel<f16>,
                {dim3(stream.device().processors), kThreads, layout.shared_bytes()},
                map_of(product.weights, kMostTileWeightRows / 2), map_of_pixels(op.in, op.in_width), product, layout,
                SquareGrid(op));
}

}  // namespace impasto::cuda
