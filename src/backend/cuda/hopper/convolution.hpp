#pragma once

#include "backend/cuda/stream.hpp"
#include "backend/media_ops.hpp"

namespace impasto::cuda {

/// A convolution of stride 1 whose input is of the weights' 16-bit type, and whose tensors are all packed.
/// `op.out` may have more columns than the weights have rows if there is no bias; those get zeros.
void convolve_tiles(Stream& stream, const ConvolveOp& op);

}  // namespace impasto::cuda
