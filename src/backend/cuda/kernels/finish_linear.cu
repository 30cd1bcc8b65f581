#include "backend/cuda/kernels/finish_linear.cuh"
#include "backend/cuda/kernels/linear.hpp"

namespace impasto::cuda {
namespace {

constexpr int kThreads = 128;

/// A thread for each kWidth outputs; x counts rows.
template <int kWidth>
__global__ void finish_linear_kernel(LinearOp op, Tensor products) {
  begin_kernel();
  const int row = blockIdx.x;
  const int col = static_cast<int>(blockIdx.y * kThreads + threadIdx.x) * kWidth;
  if (col >= op.out.cols) return;
  Floats<kWidth> y = load<kWidth>(address<float>(products, row, col));
  Floats<kWidth> up = load_or<kWidth>(products, row, op.out.cols + col, 1);
#pragma unroll 4
  for (int split_row = row + op.out.rows; split_row < products.rows; split_row += op.out.rows) {
    const Floats<kWidth> more = load<kWidth>(address<float>(products, split_row, col));
    const Floats<kWidth> more_up = load_or<kWidth>(products, split_row, op.out.cols + col, 0);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      y[i] += more[i];
      up[i] += more_up[i];
    }
  }
  finish_outputs(op, row, col, y, up);
}

}  // namespace

void finish_linear(Stream& stream, const LinearOp& op, const Tensor& products) {
  const bool packed = all_packed(products, op.bias, op.out);
  const dim3 blocks(op.out.rows, ceil_div(op.out.cols, kThreads * (packed ? kPack : 1)));
  stream.launch(packed ? finish_linear_kernel<kPack> : finish_linear_kernel<1>, {blocks, kThreads}, op, products);
}

}  // namespace impasto::cuda
