#include "backend/cpu/experts.hpp"

#include <algorithm>
#include <array>
#include <bitset>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace impasto::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

using PerExpert = std::array<float, kMostExperts>;
using Excluded = std::bitset<kMostExperts>;

/// Finds the greatest value that is not excluded, the first of equal ones, and excludes it.
int take_best(const PerExpert& values, int count, Excluded& excluded) {
  int best = -1;
  for (int i = 0; i < count; ++i) {
    if (!excluded[i] && (best < 0 || values[i] > values[best])) best = i;
  }
  if (best >= 0) excluded[best] = true;
  return best;
}

void score_experts(const RouteOp& op, int row, PerExpert& scores) {
  const int experts = op.logits.cols;
  const float* logits = op.logits.row<float>(row);
  if (op.sigmoid) {
    for (int e = 0; e < experts; ++e) scores[e] = 1 / (1 + std::exp(-logits[e]));
    return;
  }
  const float peak = *std::max_element(logits, logits + experts);
  for (int e = 0; e < experts; ++e) scores[e] = std::exp(logits[e] - peak);
  const float total = std::accumulate(scores.begin(), scores.begin() + experts, 0.0F);
  for (int e = 0; e < experts; ++e) scores[e] /= total;
}

Excluded outside_best_groups(const RouteOp& op, const PerExpert& ranks) {
  const int size = op.logits.cols / op.groups;
  PerExpert merits;
  for (int group = 0; group < op.groups; ++group) {
    float best = -kInfinity;
    float second = -kInfinity;
    for (int e = group * size; e < (group + 1) * size; ++e) {
      second = std::max(second, std::min(best, ranks[e]));
      best = std::max(best, ranks[e]);
    }
    merits[group] = size > 1 ? best + second : best;
  }
  Excluded kept;
  for (int i = 0; i < op.kept_groups; ++i) take_best(merits, op.groups, kept);
  Excluded outside;
  for (int e = 0; e < op.logits.cols; ++e) outside[e] = !kept[e / size];
  return outside;
}

void route_row(const RouteOp& op, int row) {
  const int experts = op.logits.cols;
  PerExpert scores;
  score_experts(op, row, scores);
  PerExpert ranks;
  for (int e = 0; e < experts; ++e) ranks[e] = scores[e] + (op.rank_bias ? op.rank_bias.row<float>(0)[e] : 0);

  Excluded excluded = op.groups > 1 ? outside_best_groups(op, ranks) : Excluded();
  auto* ids = op.ids.row<int32_t>(row);
  float total = 0;
  for (int j = 0; j < op.ids.cols; ++j) {
    ids[j] = take_best(ranks, experts, excluded);
    total += scores[ids[j]];
  }
  for (int j = 0; j < op.ids.cols; ++j) {
    const float share = op.renormalize ? scores[ids[j]] / (total + 1e-20F) : scores[ids[j]];
    op.weights.row<float>(row)[j] = share * op.scale * (op.expert_scales ? op.expert_scales.row<float>(0)[ids[j]] : 1);
  }
}

}  // namespace

void run_route(Workers& workers, const RouteOp& op) {
  workers.for_each_row(op.logits.rows, op.logits.cols * op.ids.cols, [&](int row) { route_row(op, row); });
}

void Experts::run(const ExpertsOp& op) {
  if (op.out.rows == 0) return;
  sort_pairs(op);
  const auto pairs = static_cast<int>(places_.size());
  const int cols = op.out.cols;
  const int hidden_cols = op.down->cols();
  auto* memory = activations_.reserve<float>(places_.size() * (cols + hidden_cols));
  const Tensor results = Tensor::dense(memory, DType::f32, pairs, cols);
  const Tensor hidden = Tensor::dense(memory + results.elements(), DType::f32, pairs, hidden_cols);
  run_layer(
      {.in = op.in, .norm = op.norm, .weight = op.gate_up, .activation = op.activation, .gated = true, .out = hidden},
      sources_);
  run_layer({.in = hidden, .weight = op.down, .out = results}, {});

  const int chosen = op.ids.cols;
  workers_.for_each_row(op.out.rows, cols * chosen, [&](int row) {
    auto* out = op.out.row<float>(row);
    if (!op.accumulate) std::fill_n(out, cols, 0.0F);
    for (int j = 0; j < chosen; ++j) {
      const float* result = results.row<float>(places_[row * chosen + j]);
      workers_.kernels().add_scaled(out, result, op.weights.row<float>(row)[j], cols, out);
    }
  });
}

void Experts::sort_pairs(const ExpertsOp& op) {
  const int chosen = op.ids.cols;
  const std::span<const int32_t> ids(op.ids.row<int32_t>(0), static_cast<size_t>(op.out.rows) * chosen);
  groups_.assign(op.experts, {});
  for (const int32_t id : ids) ++groups_[id].rows;
  int first_row = 0;
  for (RowGroup& group : groups_) {
    group.first_row = first_row;
    first_row += std::exchange(group.rows, 0);
  }
  sources_.resize(ids.size());
  places_.resize(ids.size());
  for (int pair = 0; pair < std::ssize(ids); ++pair) {
    RowGroup& group = groups_[ids[pair]];
    places_[pair] = group.first_row + group.rows++;
    sources_[places_[pair]] = pair / chosen;
  }
}

void Experts::run_layer(const LinearOp& layer, std::span<const int> sources) {
  const auto experts = static_cast<int>(groups_.size());
  for (int expert = 0; expert < experts; ++expert) {
    groups_[expert].first_weight_row = expert * (layer.weight->rows() / experts);
  }
  linear_.run(layer, groups_, sources);
}

}  // namespace impasto::cpu
