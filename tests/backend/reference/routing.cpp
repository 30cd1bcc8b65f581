// The reference's choice of experts.

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "backend/reference/reference.hpp"

namespace impasto::test {
namespace {

using Vector = std::vector<double>;

constexpr double kScoreError = 64 * kFloatRoundoff;

Vector scores_of(Vector logits, bool sigmoid) {
  const double best = std::ranges::max(logits);
  double sum = 0;
  for (const double x : logits) sum += std::exp(x - best);
  for (double& x : logits) x = sigmoid ? 1 / (1 + std::exp(-x)) : std::exp(x - best) / sum;
  return logits;
}

std::vector<int> best_first(const Vector& ranks) {
  std::vector<int> order(ranks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](int a, int b) { return ranks[a] != ranks[b] ? ranks[a] > ranks[b] : a < b; });
  return order;
}

/// Whether float32 might order two ranks the other way.
bool too_close(double a, double b, const RouteOp& op) {
  return std::abs(a - b) <= kScoreError * (op.rank_bias ? 1 : std::abs(a));
}

/// Sinks the ranks outside the best groups. False when it is a near thing which those are.
bool keep_best_groups(Vector& ranks, const RouteOp& op) {
  if (op.kept_groups >= op.groups) return true;
  const size_t size = ranks.size() / op.groups;
  const auto members = [&](int group) { return std::span(ranks).subspan(group * size, size); };
  Vector sums(op.groups);
  for (int group = 0; group < op.groups; ++group) {
    Vector sorted(members(group).begin(), members(group).end());
    std::ranges::sort(sorted, std::greater());
    sums[group] = sorted[0] + sorted[1];
  }
  const std::vector<int> order = best_first(sums);
  for (int i = op.kept_groups; i < op.groups; ++i) std::ranges::fill(members(order[i]), -kInfinity);
  return !too_close(sums[order[op.kept_groups - 1]], sums[order[op.kept_groups]], op);
}

/// Empty where the contract or float32 leaves the choice open.
std::vector<int> choose(Vector ranks, const RouteOp& op) {
  if (std::ranges::any_of(ranks, [](double x) { return std::isnan(x); }) || !keep_best_groups(ranks, op)) return {};
  std::vector<int> order = best_first(ranks);
  for (int j = 0; j < std::min(op.ids.cols, op.logits.cols - 1); ++j) {
    const double rank = ranks[order[j]];
    const double next = ranks[order[j + 1]];
    if (rank != next && too_close(rank, next, op)) return {};
  }
  order.resize(op.ids.cols);
  return order;
}

}  // namespace

void Reference::apply(const RouteOp& op) {
  const Vector bias = memory_.read(op.rank_bias);
  const Vector expert_scales = memory_.read(op.expert_scales);
  memory_.fill(op.ids, kAnything);
  memory_.fill(op.weights, kAnything);
  for (int r = 0; r < op.logits.rows; ++r) {
    const Vector scores = scores_of(memory_.read(op.logits, r), op.sigmoid);
    Vector ranks = scores;
    for (size_t e = 0; e < bias.size(); ++e) ranks[e] += bias[e];
    const std::vector<int> chosen = choose(ranks, op);
    if (chosen.empty()) continue;

    double sum = 1e-20;
    for (const int id : chosen) sum += scores[id];
    std::vector<Approx> ids;
    std::vector<Approx> weights;
    for (const int id : chosen) {
      const double weight =
          scores[id] / (op.renormalize ? sum : 1) * op.scale * (op.expert_scales ? expert_scales[id] : 1);
      ids.push_back({static_cast<double>(id), 0});
      weights.push_back({weight, 2 * kScoreError * std::abs(weight)});
    }
    write(op.ids, r, ids);
    write(op.weights, r, weights);
  }
}

}  // namespace impasto::test
