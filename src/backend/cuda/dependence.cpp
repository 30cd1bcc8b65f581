#include "backend/cuda/dependence.hpp"

#include <algorithm>
#include <optional>
#include <vector>

namespace impasto::cuda {
namespace {

struct Accesses {
  std::vector<Tensor> written;
  std::vector<Tensor> read;
};

std::optional<Accesses> accesses_of(const Op& any) {
  if (const auto* op = std::get_if<LinearOp>(&any)) {
    return Accesses{{op->out}, {op->in, op->norm.weight, op->norm.bias, op->bias, op->accumulate ? op->out : Tensor{}}};
  }
  if (const auto* op = std::get_if<RouteOp>(&any)) {
    return Accesses{{op->ids, op->weights}, {op->logits, op->rank_bias, op->expert_scales}};
  }
  if (const auto* op = std::get_if<ExpertsOp>(&any)) {
    return Accesses{
        {op->out}, {op->in, op->norm.weight, op->norm.bias, op->ids, op->weights, op->accumulate ? op->out : Tensor{}}};
  }
  if (const auto* op = std::get_if<NormOp>(&any)) {
    return Accesses{{op->out}, {op->in, op->norm.weight, op->norm.bias, op->addend, op->scales, op->scale_index}};
  }
  if (const auto* op = std::get_if<AttentionOp>(&any)) {
    return Accesses{{op->out, op->q, op->k, op->v},
                    {op->q, op->k, op->v, op->q_norm.weight, op->k_norm.weight, op->v_norm.weight, op->query_scales}};
  }
  if (const auto* op = std::get_if<MapOp>(&any)) return Accesses{{op->out}, {op->in, op->factor, op->addend}};
  if (const auto* op = std::get_if<RotateOp>(&any)) {
    return Accesses{{op->out}, {op->in, op->norm.weight, op->turns.cosines, op->turns.sines}};
  }
  return {};
}

bool any_overlap(const std::vector<Tensor>& some, const std::vector<Tensor>& others) {
  return std::ranges::find_first_of(some, others, overlap) != some.end();
}

}  // namespace

bool may_write(const Op& op, const Tensor& tensor) {
  const std::optional<Accesses> accesses = accesses_of(op);
  return !accesses || any_overlap(accesses->written, {tensor});
}

bool are_independent(const Op& a, const Op& b) {
  const std::optional<Accesses> of_a = accesses_of(a);
  const std::optional<Accesses> of_b = accesses_of(b);
  return of_a && of_b && !any_overlap(of_a->written, of_b->written) && !any_overlap(of_a->written, of_b->read) &&
         !any_overlap(of_a->read, of_b->written);
}

bool is_overwritten(const Tensor& tensor, std::span<const Op> next) {
  constexpr size_t kMostOps = 16;
  for (const Op& op : next.first(std::min(next.size(), kMostOps))) {
    const std::optional<Accesses> accesses = accesses_of(op);
    if (!accesses || any_overlap(accesses->read, {tensor})) return false;
    if (accesses->written.front() == tensor) return true;
  }
  return false;
}

}  // namespace impasto::cuda
