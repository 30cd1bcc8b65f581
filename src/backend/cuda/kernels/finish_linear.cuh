#pragma once

#include "backend/cuda/kernels/common.cuh"

namespace impasto::cuda {

/// Takes bare products through the operation's bias, activation and gate to its output. Without a gate, `up` is ones.
template <int kWidth>
__device__ void finish_outputs(const LinearOp& op, int row, int col, Floats<kWidth> y, const Floats<kWidth>& up) {
  const Floats<kWidth> bias = load_or<kWidth>(op.bias, 0, col, 0);
  const Floats<kWidth> up_bias = load_or<kWidth>(op.bias, 0, op.out.cols + col, 0);  // Zeros without a gate.
  const Floats<kWidth> before = load_or<kWidth>(op.accumulate ? op.out : Tensor{}, row, col, 0);
#pragma unroll
  for (int i = 0; i < kWidth; ++i) y[i] = activate(op.activation, y[i] + bias[i]) * (up[i] + up_bias[i]) + before[i];
  store(op.out, row, col, y);
}

}  // namespace impasto::cuda
