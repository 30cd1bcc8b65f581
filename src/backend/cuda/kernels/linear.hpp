#pragma once

#include "backend/cuda/stream.hpp"
#include "backend/ops.hpp"

namespace impasto::cuda {

/// Whether multiply_few_rows() can do all of the operation, norm included.
bool suits_few_rows_kernel(const Device& device, const LinearOp& op);

/// The whole operation in one kernel that is bound by reading the weights.
void multiply_few_rows(Stream& stream, const LinearOp& op);

/// Takes the bare f32 products through the operation's bias, activation and gate to its output.
/// `products` may hold several sets of the output's rows, which are added up in their order.
void finish_linear(Stream& stream, const LinearOp& op, const Tensor& products);

}  // namespace impasto::cuda
