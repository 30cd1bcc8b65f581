#include "decode/commit_policy.hpp"

#include <algorithm>
#include <cmath>

namespace impasto {
namespace {

/// The draw or the argmax.
using Choice = TokenProbability RowSummary::*;

float failure_of(const RowSummary& row, Choice choice) { return failure_rate((row.*choice).probability, row.entropy); }

int prefix_within(float budget, std::span<const RowSummary> rows, Choice choice) {
  int length = 0;
  float sum = 0;
  for (const RowSummary& row : rows) {
    sum += failure_of(row, choice);
    if (sum >= budget) break;
    ++length;
  }
  return length;
}

int commit_within(float budget, std::span<const RowSummary> rows, Choice choice, const CommitLimits& limits) {
  const int length = std::min(prefix_within(budget, rows, choice), std::max(limits.remaining, 0));
  for (int i = 0; i < length; ++i) {
    if (std::ranges::count(limits.stop_tokens, (rows[i].*choice).token) > 0) return i + 1;
  }
  return length;
}

}  // namespace

float failure_rate(float probability, float entropy) {
  constexpr float kLeast = 1e-6F;
  const float p = std::clamp(probability, kLeast, 1 - kLeast);
  const float coin_entropy = -p * std::log(p) - (1 - p) * std::log1p(-p);
  const float excess = std::max(entropy - coin_entropy, 0.0F);
  const float confidence = p / (p + (1 - p) * std::exp(excess));  // sigmoid(logit(p) - excess)
  return 1 - std::clamp(confidence * confidence, kLeast, 1 - kLeast);
}

CommitPolicy::CommitPolicy(const Config& config)
    : commit_failure_budget_(config.positive("commit_failure_budget", 0.2F)),
      jump_failure_budget_(config.positive("jump_failure_budget", 2)),
      max_ponder_steps_(config.size("max_ponder_steps", 64)),
      jump_on_no_progress_after_(config.size("jump_on_no_progress_after", 12)),
      min_trajectory_progress_(config.number("min_trajectory_progress", 0.005F)) {
  if (min_trajectory_progress_ < 0) config.refuse("min_trajectory_progress", "it must be at least 0");
}

Verdict CommitPolicy::decide(std::span<const RowSummary> now, std::span<const RowSummary> before, Clocks clocks,
                             const CommitLimits& limits) const {
  constexpr Choice kDraw = &RowSummary::draw;
  Verdict verdict{.length = commit_within(commit_failure_budget_, now, kDraw, limits)};

  const int confident = std::max(prefix_within(commit_failure_budget_, before, kDraw), verdict.length);
  const int frontier = std::min(confident + 1, static_cast<int>(now.size()));
  for (int i = 0; i < frontier; ++i) verdict.progress += failure_of(before[i], kDraw) - failure_of(now[i], kDraw);
  verdict.progress /= static_cast<float>(frontier);
  if (verdict.length > 0) return verdict;

  ++clocks.ponder;
  clocks.stagnation = verdict.progress >= min_trajectory_progress_ ? 0 : clocks.stagnation + 1;
  if (clocks.ponder >= max_ponder_steps_ || clocks.stagnation >= jump_on_no_progress_after_) {
    verdict.length = commit_within(jump_failure_budget_, now, &RowSummary::argmax, limits);
    verdict.is_jump = verdict.length > 0;
  }
  if (!verdict.is_jump) verdict.clocks = clocks;
  return verdict;
}

}  // namespace impasto
