#pragma once

#include "backend/cuda/operations.hpp"

// The operations on a PackedMatrix, in every format and on every GPU. ExpertsOp may have one dense matrix.

namespace impasto::cuda {

void enqueue_packed(const Context& context, const EmbedOp& op);
void enqueue_packed(const Context& context, const LinearOp& op);
void enqueue_packed(const Context& context, const MixOp& op);
void enqueue_packed(const Context& context, const ExpertsOp& op);

}  // namespace impasto::cuda
