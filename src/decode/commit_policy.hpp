#pragma once

#include <span>

#include "backend/sampling.hpp"
#include "core/config.hpp"

namespace impasto {

/// The risk that a token is wrong, from its probability and the entropy of its row. Entropy beyond that of a coin with
/// the same odds counts against it.
float failure_rate(float probability, float entropy);

/// Steps since the last commit.
struct Clocks {
  int ponder = 0;
  int stagnation = 0;  ///< In a row, without progress at the front.
};

/// The limits of a commit: the tokens that the reply has left, and those that end it.
struct CommitLimits {
  int remaining = 0;
  std::span<const Token> stop_tokens;
};

struct Verdict {
  int length = 0;
  bool is_jump = false;  ///< The argmax ids are committed then, and not the draws.
  float progress = 0;    ///< The mean fall of the failure rate at the front.
  Clocks clocks;         ///< For the next step.
};

/// Modilify's rule for a rolling canvas: commit the longest prefix whose failure rates sum to less than a budget, and
/// after too long without one, jump ahead on a larger budget.
class CommitPolicy {
 public:
  /// Takes its settings from the top level of a config.json, with Modilify Mk1's for those that are absent.
  explicit CommitPolicy(const Config& config);

  /// `now` and `before` are this step's and the last step's summaries of the same positions, at least one.
  Verdict decide(std::span<const RowSummary> now, std::span<const RowSummary> before, Clocks clocks,
                 const CommitLimits& limits) const;

  int max_ponder_steps() const { return max_ponder_steps_; }

 private:
  float commit_failure_budget_;
  float jump_failure_budget_;
  int max_ponder_steps_;
  int jump_on_no_progress_after_;
  float min_trajectory_progress_;
};

}  // namespace impasto
