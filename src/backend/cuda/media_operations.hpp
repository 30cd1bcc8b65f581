#pragma once

#include "backend/cuda/operations.hpp"
#include "backend/media_ops.hpp"

namespace impasto::cuda {

void enqueue(const Context& context, const MapOp& op);
void enqueue(const Context& context, const RotateOp& op);
void enqueue(const Context& context, const ConvolveOp& op);
void enqueue(const Context& context, const GroupNormOp& op);
void enqueue(const Context& context, const LocalAttentionOp& op);

/// Fills each row of `patches` with what a row of the weights meets, for the outputs from `first_pixel` on.
void gather_patches(Stream& stream, const ConvolveOp& op, int first_pixel, const Tensor& patches);

}  // namespace impasto::cuda
