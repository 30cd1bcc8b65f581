#include "backend/cuda/kernels/linear.hpp"

#include "backend/cuda/alignment.hpp"
#include "backend/cuda/hopper/product_large.hpp"
#include "backend/cuda/matrix.hpp"
#include "backend/cuda/media_operations.hpp"
#include "backend/cuda/packed/operations.hpp"
#include "backend/cuda/product_paths.hpp"

namespace impasto::cuda {
namespace {

void multiply_with_blas(const Context& context, const LinearOp& op) {
  Product product{.in = op.in, .weight = tensor_of(op.weight)};
  if (!op.bias && !op.gated && op.activation == Activation::none) {
    product.accumulate = op.accumulate;
    product.out = op.out;
    context.blas.multiply(product);
    return;
  }
  product.out = context.scratch.take(DType::f32, op.in.rows, op.weight->rows());
  context.blas.multiply(product);
  finish_linear(context.stream, op, product.out);
}

/// The tensor, or else a copy whose rows start on packs.
Tensor aligned(const Context& context, const Tensor& tensor) {
  if (is_packed(tensor)) return tensor;
  const Tensor copy =
      context.scratch.take(tensor.dtype, tensor.rows, round_up(tensor.cols, kPack)).col_slice(0, tensor.cols);
  enqueue(context, MapOp{.in = tensor, .out = copy});
  return copy;
}

}  // namespace

void enqueue(const Context& context, const LinearOp& op) {
  if (as_packed(op.weight) != nullptr) {
    enqueue_packed(context, op);
    return;
  }
  const Device& device = context.stream.device();
  LinearOp rest = op;
  if (!suits_few_rows_kernel(device, op) && (op.norm.enabled || op.in.dtype != context.dtype)) {
    rest.in = normalized(context, op.in, op.norm);
    rest.norm = {};
  }
  if (suits_few_rows_kernel(device, rest)) {
    multiply_few_rows(context.stream, rest);
  } else if (suits_large_tiles(context, rest)) {
    rest.in = aligned(context, rest.in);
    multiply_large(context.stream, rest, aligned(context, tensor_of(op.weight)));
  } else {
    multiply_with_blas(context, rest);
  }
}

void enqueue(const Context& context, const MixOp& op) {
  if (as_packed(op.table) != nullptr) {
    enqueue_packed(context, op);
    return;
  }
  context.blas.multiply(
      {.in = op.shares, .weight = tensor_of(op.table), .transposed = false, .scale = op.scale, .out = op.out});
}

}  // namespace impasto::cuda
