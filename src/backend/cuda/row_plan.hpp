#pragma once

#include <array>
#include <cstdint>

#include "backend/cuda/factor.hpp"
#include "backend/cuda/stream.hpp"
#include "backend/ops.hpp"

namespace impasto::cuda {

/// Makes a tensor stand for a sum of several like it, which is always taken in the same order. They lie in scratch
/// memory, and a RowChain destroys them as it reads.
struct Terms {
  int count = 1;
  int64_t stride = 0;              ///< Elements from one term to the next.
  const float* weights = nullptr;  ///< [row][term], optional.
};

/// A NormOp whose input may be a sum, of any type, and whose output may be fp8.
struct RowStep {
  NormOp op;
  Terms terms;
  float* code_scales = nullptr;  ///< Makes `op.out` a Factor's codes.
};

/// What a RowChain's kernel does to a value in registers, in this order. A part with no `out` is left out.
struct RowPlan {
  static constexpr int kMostFactors = 3;
  static constexpr int kMostCols = 8192;

  Tensor source;
  Terms terms;
  Tensor copy;                                ///< Takes the value as it is.
  NormOp side;                                ///< A bare norm of other rows.
  NormOp merge;                               ///< A norm of the value, plus the side's result, is the new value.
  NormOp residual;                            ///< Any NormOp of the value gives the new value.
  std::array<RowStep, kMostFactors> factors;  ///< Bare norms of the value, in 16 bits or fp8.
  int factor_count = 0;
  bool stores_merge = true;
};

void run_row_plan(Stream& stream, const RowPlan& plan);

/// Rounds packed 16-bit rows of any width to fp8.
void round_rows(Stream& stream, const Tensor& in, const Factor& out);

}  // namespace impasto::cuda
