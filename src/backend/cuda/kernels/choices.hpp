#pragma once

#include "backend/cuda/operations.hpp"
#include "backend/cuda/row_plan.hpp"

// A choice is one expert for one row, numbered as the elements of ExpertsOp::ids are.

namespace impasto::cuda {

inline constexpr int kBatchChoices = 64;

/// Some choices of one expert.
struct alignas(8) ExpertBatch {
  int expert;
  int count;  ///< Zero for the batches that the routing has left over, which come last.
};

struct SortedChoices {
  int* choices;  ///< `batch_choices` places for each batch.
  ExpertBatch* batches;
  int batch_count;  ///< The most that any routing needs.
  int batch_choices;
  int* used_batches;
  int* counters;  ///< Zeros for the products to count with: one for each batch, and one more.
};

/// Routes by the sum of unweighted f32 terms, which it also leaves in the operation's logits.
void route_by_sum(Stream& stream, const RouteOp& op, const Tensor& first_term, const Terms& terms);

SortedChoices sort_choices(const Context& context, const ExpertsOp& op, int batch_choices = kBatchChoices);

}  // namespace impasto::cuda
