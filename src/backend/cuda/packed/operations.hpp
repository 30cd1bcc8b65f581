#pragma once

#include "backend/cuda/operations.hpp"
#include "core/weight_format.hpp"

// The operations on a PackedMatrix, in every format and on every GPU. ExpertsOp may have one dense matrix.

namespace impasto::cuda {

void enqueue_packed(const Context& context, const EmbedOp& op);
void enqueue_packed(const Context& context, const LinearOp& op);
void enqueue_packed(const Context& context, const MixOp& op);
void enqueue_packed(const Context& context, const ExpertsOp& op);

constexpr bool takes_rounded_input(Scheme scheme) {
  return scheme == Scheme::fp8 || scheme == Scheme::mxfp8 || scheme == Scheme::nvfp4;
}

/// round_input() of each row, in the activation type, in scratch memory.
Tensor rounded(const Context& context, const Tensor& in, Scheme scheme);

}  // namespace impasto::cuda
