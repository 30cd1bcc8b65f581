#pragma once

#include "backend/cuda/factor.hpp"
#include "backend/cuda/hopper/product_tiling.hpp"
#include "backend/cuda/kernels/choices.hpp"
#include "backend/cuda/stream.hpp"
#include "backend/ops.hpp"

// Matrix products by TMA and wgmma, in bf16, f16 or fp8.

namespace impasto::cuda {

inline constexpr int kMostBatchChoices = 128;

/// As LinearOp with no norm. The factors are of one kind, and all tensors are packed.
struct TiledProduct {
  Factor in;
  Factor weights;
  const float* bias = nullptr;
  Activation activation = Activation::none;
  bool gated = false;
  bool accumulate = false;
  Tensor out;
};

/// With several splits, `out` takes the rows of each in turn, which are left to be added up.
void multiply_tiles(Stream& stream, const TiledProduct& product, const Tiling& tiling, int processors);

/// Both products of the experts, with a row of `out` for each choice. Batches have at most kMostBatchChoices.
/// In fp8, `down.in` is filled with the rounded rows of `gate_up.out`; otherwise it is those rows.
void multiply_expert_tiles(Stream& stream, const TiledProduct& gate_up, const TiledProduct& down,
                           const SortedChoices& sorted);

}  // namespace impasto::cuda
