#pragma once

#include "backend/cuda/stream.hpp"
#include "backend/ops.hpp"

// Products of 16-bit matrices that are large on every side.

namespace impasto::cuda {

/// The input rows and the weight rows that a pair of processors multiplies at a time.
inline constexpr int kLargeTileRows = 256;

/// Has no norm. The rows of `op.in` and of `weights` start on packs, and those of `op.out` are whole aligned pairs.
void multiply_large(Stream& stream, const LinearOp& op, const Tensor& weights);

}  // namespace impasto::cuda
