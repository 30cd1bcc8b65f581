#include "backend/cuda/hopper/convolution.hpp"

#include <algorithm>

#include "backend/cuda/alignment.hpp"
#include "backend/cuda/matrix.hpp"
#include "backend/cuda/media_operations.hpp"

namespace impasto::cuda {
namespace {

/// Small enough to stay in L2 between its two kernels.
constexpr int kBandElements = 8 << 20;

/// Takes f32 products to their place in `out`.
void finish(const Context& context, const ConvolveOp& op, const Tensor& products, const Tensor& out) {
  enqueue(context, MapOp{.in = products, .addend = op.bias, .out = op.accumulate ? products : out});
  if (op.accumulate) enqueue(context, MapOp{.in = products, .addend = out, .out = out});
}

void convolve_in_bands(const Context& context, const ConvolveOp& op) {
  const int depth = op.weight->cols();
  const int band = std::clamp(kBandElements / std::max(depth, op.out.cols), 1, op.out.rows);
  const Tensor patches = context.scratch.take(context.dtype, band, depth);
  const Tensor products = context.scratch.take(DType::f32, band, op.out.cols);
  for (int first = 0; first < op.out.rows; first += band) {
    const int rows = std::min(band, op.out.rows - first);
    gather_patches(context.stream, op, first, patches.row_slice(0, rows));
    context.blas.multiply(
        {.in = patches.row_slice(0, rows), .weight = tensor_of(op.weight), .out = products.row_slice(0, rows)});
    finish(context, op, products.row_slice(0, rows), op.out.row_slice(first, rows));
  }
}

bool suits_tiles(const Context& context, const ConvolveOp& op) {
  return context.stream.device().is_hopper && op.in.dtype != DType::f32 && op.window.stride == 1 &&
         all_packed(op.in, tensor_of(op.weight));
}

}  // namespace

void enqueue(const Context& context, const ConvolveOp& op) {
  if (!suits_tiles(context, op)) {
    convolve_in_bands(context, op);
  } else if (is_packed(op.out)) {
    convolve_tiles(context.stream, op);
  } else {
    ConvolveOp bare = op;
    bare.bias = {};
    bare.accumulate = false;
    bare.out = context.scratch.take(DType::f32, op.out.rows, round_up(op.out.cols, kPack));
    convolve_tiles(context.stream, bare);
    finish(context, op, bare.out.col_slice(0, op.out.cols), op.out);
  }
}

}  // namespace impasto::cuda
