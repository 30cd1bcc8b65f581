#pragma once

#include <span>
#include <vector>

#include "backend/cuda/row_plan.hpp"
#include "backend/program.hpp"

namespace impasto::cuda {

/// Steps over the same rows that run as one kernel. Its shape is fixed so that it can load all operands at once.
class RowChain {
 public:
  /// Whether a chain can start with the step.
  static bool suits(const RowStep& step);

  RowChain() = default;
  explicit RowChain(const RowStep& first);

  bool empty() const { return steps_.empty(); }
  /// False, with nothing changed, if the step has no place in this chain.
  bool add(const RowStep& step);
  /// Leaves the chain empty. What the `next` operations overwrite unread may not be stored.
  void launch(Stream& stream, std::span<const Op> next);

 private:
  bool place_on_value(const RowStep& step);
  bool place_beside_value(const RowStep& step);

  std::vector<RowStep> steps_;
  RowPlan plan_;
  Tensor value_;  ///< The tensor that the value in registers is at the end.
};

}  // namespace impasto::cuda
