#pragma once

#include "backend/cuda/kernels/choices.hpp"
#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/operations.hpp"

namespace impasto::cuda {

/// out[c] = in[c / choices_per_row] times the transposed weights of choice c's expert. All are of one type.
struct GroupedProduct {
  Tensor in;
  int choices_per_row;
  Tensor weights;  ///< Expert after expert.
  bool gated;      ///< An expert then has twice as many rows as `out` has columns.
  Activation activation;
  Tensor out;
};

/// On tensor cores, for 16-bit types and packed tensors. No result depends on the order within an expert.
void multiply_grouped(Stream& stream, const GroupedProduct& product, const SortedChoices& sorted);

// The steps of ExpertsOp that follow sort_choices().

/// For any type and size.
void multiply_chosen(const Context& context, const GroupedProduct& product, const int* ids,
                     const SortedChoices& sorted);

/// From a row of results for each choice to the operation's output.
void weigh_choices(Stream& stream, const ExpertsOp& op, const Tensor& results);

}  // namespace impasto::cuda
