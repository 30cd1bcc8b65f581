#pragma once

#include "backend/cuda/operations.hpp"
#include "backend/cuda/packed/layout.hpp"

// Products of many rows and packed weights, by TMA and wgmma. Their inputs are aligned, and of the activation type.

namespace impasto::cuda {

bool suits_warpgroups(const Context& context, const Segment& weights);

/// For an operation with no norm, whose gate rows are whole strips. It ignores the operation's `weight`.
void multiply_by_warpgroups(const Context& context, const LinearOp& op, const Segment& weights);

/// For a table with no factors.
void mix_by_warpgroups(const Context& context, const MixOp& op, const Segment& table);

}  // namespace impasto::cuda
