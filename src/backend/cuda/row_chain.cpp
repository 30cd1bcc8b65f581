#include "backend/cuda/row_chain.hpp"

#include <algorithm>

#include "backend/cuda/alignment.hpp"
#include "backend/cuda/dependence.hpp"

namespace impasto::cuda {
namespace {

bool is_sum(const RowStep& step) { return step.terms.count > 1 || step.terms.weights != nullptr; }
bool makes_factor(const RowStep& step) { return step.code_scales != nullptr || step.op.out.dtype != DType::f32; }
bool is_bare(const NormOp& op) { return !op.addend && !op.scales; }

/// Whether `writer` touches an element that another thread has in `other`. Sums and codes are in scratch memory of
/// their own, so it does not matter that their tensors misstate their extent.
bool disturbs(const RowStep& writer, const RowStep& other) {
  if (writer.code_scales != nullptr) return false;
  const Tensor& out = writer.op.out;
  const auto is_shifted = [&](const Tensor& tensor) { return tensor != out && overlap(tensor, out); };
  const NormOp& op = other.op;
  return is_shifted(op.in) || is_shifted(op.addend) || (other.code_scales == nullptr && is_shifted(op.out)) ||
         overlap(out, op.norm.weight) || overlap(out, op.scales);
}

}  // namespace

bool RowChain::suits(const RowStep& step) {
  const NormOp& op = step.op;
  return op.in.cols > 0 && op.in.cols <= RowPlan::kMostCols && !op.norm.centered && !op.norm.bias &&
         (is_bare(op) || !makes_factor(step)) && all_packed(op.in, op.norm.weight, op.addend, op.out);
}

RowChain::RowChain(const RowStep& first) : steps_{first}, plan_{first.op.in, first.terms}, value_(first.op.in) {
  if (is_bare(first.op) && !first.op.norm.enabled && !makes_factor(first)) {
    value_ = plan_.copy = first.op.out;
  } else {
    place_on_value(first);
  }
}

bool RowChain::add(const RowStep& step) {
  const Tensor& in = step.op.in;
  const bool is_safe = !is_sum(step) && in.dtype == DType::f32 && in.rows == value_.rows && in.cols == value_.cols &&
                       std::ranges::none_of(steps_, [&](const RowStep& earlier) {
                         return disturbs(earlier, step) || disturbs(step, earlier);
                       });
  if (!is_safe || !(in == value_ ? place_on_value(step) : place_beside_value(step))) return false;
  steps_.push_back(step);
  return true;
}

bool RowChain::place_on_value(const RowStep& step) {
  const NormOp& op = step.op;
  if (makes_factor(step)) {
    if (plan_.factor_count == RowPlan::kMostFactors) return false;
    plan_.factors.at(plan_.factor_count++) = step;
    return true;
  }
  if (plan_.residual.out || plan_.factor_count > 0) return false;
  const auto is_addend = [&](const Tensor& written) { return written && written == op.addend; };
  if (is_addend(plan_.side.out) && !plan_.merge.out && !op.scales) {
    plan_.merge = op;
  } else if (!is_addend(plan_.copy) && !is_addend(plan_.side.out) && !is_addend(plan_.merge.out)) {
    plan_.residual = op;
  } else {
    return false;
  }
  value_ = op.out;
  return true;
}

bool RowChain::place_beside_value(const RowStep& step) {
  const NormOp& op = step.op;
  if (steps_.size() > 1 || makes_factor(step) || op.scales) return false;
  if (plan_.copy && !op.addend && op.out != value_) {
    plan_.side = op;
    return true;
  }
  // What began the chain turns out to have been the side.
  const RowStep& first = steps_.front();
  if (!plan_.residual.out || is_sum(first) || first.op.in.dtype != DType::f32 || !is_bare(first.op) ||
      op.addend != value_)
    return false;
  plan_ = {.source = op.in, .side = first.op, .merge = op};
  value_ = op.out;
  return true;
}

void RowChain::launch(Stream& stream, std::span<const Op> next) {
  if (plan_.copy && is_overwritten(plan_.copy, next)) plan_.copy = {};
  plan_.stores_merge = plan_.merge.out && !is_overwritten(plan_.merge.out, next);
  run_row_plan(stream, plan_);
  *this = {};
}

}  // namespace impasto::cuda
