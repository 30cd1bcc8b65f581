#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "decode/speculation_costs.hpp"
#include "decode/speculation_odds.hpp"

namespace impasto {

struct DraftSettings {
  int most_copies = 0;          ///< The most drafts in a round of prompt lookup. 0 for no lookup.
  int most_drafts = 0;          ///< The same for the drafter.
  bool drafts_at_once = false;  ///< One pass of the drafter gives all drafts, and not just the next.
  bool always = false;
};

/// What is known as a step is planned.
struct DraftSituation {
  int room = 0;     ///< The most drafts that the step can check.
  int replies = 1;  ///< In the pass, this one included.
  int rows = 1;     ///< Of the pass so far: one for each reply, and the drafts that the others have chosen.
  std::span<const double> copy_chances;  ///< As PromptLookup::chances gives them.
  bool has_drafter = false;              ///< One that has what it needs to draft now.
  int unread = 0;                        ///< The tokens that it would have to read first.
  int tokens_left = 0;
};

enum class DraftSource : uint8_t { none, lookup, drafter };

struct DraftPlan {
  DraftSource source = DraftSource::none;
  int drafts = 0;
  int most_unread = 0;  ///< What the drafter may read. It leaves out the middle of a text that takes more.
};

/// Decides for one reply, step by step, how many tokens to draft and from where: whatever promises the most tokens for
/// the time. It counts in plain steps, and risks only its credit: what drafting has saved so far, and a small allowance
/// on all the time that the reply has taken. So drafting that loses stops, is tried again as the allowance adds up,
/// and cannot cost more than that.
class DraftPolicy {
 public:
  static constexpr double kAllowance = 0.03;
  /// Fewer tokens than these give a drafter too little to go on.
  static constexpr int kLeastContext = 32;

  /// The costs must outlive it. `drafter` is null without one.
  DraftPolicy(const DraftSettings& settings, const PassCosts& passes, const DrafterCost* drafter)
      : settings_(settings), passes_(&passes), drafter_(drafter) {}

  /// Takes time that went into the prompt.
  void add_prompt_seconds(double seconds) { prompt_seconds_ += seconds; }

  DraftPlan plan(const DraftSituation& now);
  /// Takes what the drafter did read for the last plan.
  void charge_reading(int tokens, const DraftSituation& now) { spent_ += tokens * reading_cost(now); }
  /// Takes the outcome of the last plan.
  void settle(int accepted);

  /// Whether the drafter may soon be asked, and so should keep up with the model's hidden rows.
  bool expects_drafter(const DraftSituation& now) const;

 private:
  struct Bid {
    int drafts = 0;
    double cost = 0;   // beyond the plain step's
    double speed = 1;  // tokens for the time of a plain step
  };

  /// The fastest round that could fail without costing more than `stake`. No drafts if none is clearly faster.
  Bid best_bid(DraftSource source, const DraftSituation& now, double stake) const;
  double cost_of(DraftSource source, int drafts, const DraftSituation& now) const;
  double reading_cost(const DraftSituation& now) const;
  int affordable_reading(const Bid& bid, const DraftSituation& now) const;
  DraftPlan whole_block(const DraftSituation& now) const;

  DraftSettings settings_;
  const PassCosts* passes_;
  const DrafterCost* drafter_;
  Odds odds_{0.7};  // of the drafter
  double credit_ = 0;
  double prompt_seconds_ = 0;  // not yet in the credit
  DraftPlan last_;
  double spent_ = 0;
  int since_lookup_ = 0;  // tokens
  bool has_tried_drafter_ = false;
};

}  // namespace impasto
