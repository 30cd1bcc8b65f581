#pragma once

#include <memory>
#include <optional>

#include "decode/speculation_lookup.hpp"
#include "decode/speculation_policy.hpp"
#include "engine/order.hpp"
#include "engine/speculation/draft_call.hpp"
#include "engine/speculation/draft_scope.hpp"

namespace impasto {

class DraftRunner;
struct DrafterCheckpoint;

/// The speculation of one reply. The Speculator drives it, between the model's passes.
class Drafting {
 public:
  /// The order must outlive it. Without a checkpoint it drafts by prompt lookup alone.
  Drafting(const Order& order, std::shared_ptr<const DrafterCheckpoint> checkpoint);

  DraftExchange& exchange() { return exchange_; }
  const std::shared_ptr<const DrafterCheckpoint>& checkpoint() const { return checkpoint_; }
  DraftRunner* runner() const { return runner_; }

  /// As the reply is admitted. The runner is that of its checkpoint, and null without one.
  void begin(Lane& lane, const PassCosts& passes, DraftRunner* runner, DraftScope scope, int replies);
  /// Gives back what it holds of the runner's.
  void end();

  /// Takes a pass that the reply was in. Returns whether that ended a step.
  bool follow_pass(double seconds);
  /// Decides on the drafts of a step that has not begun, and adds their number to `rows`, the rows of the next pass.
  /// Returns what it asks of its runner, if anything.
  DraftCall* prepare(Lane& lane, int replies, int& rows);
  /// Once the runner has answered. Returns whether the step has drafts, and so must be planned again.
  bool conclude();

 private:
  DraftPlan choose(const PassRows& rows);
  void set_taps(Lane& lane) const;

  const Order* order_;
  std::shared_ptr<const DrafterCheckpoint> checkpoint_;
  DraftSettings settings_;
  DraftExchange exchange_;

  // While the reply runs.
  std::optional<PromptLookup> lookup_;
  std::optional<DraftPolicy> policy_;
  DraftRunner* runner_ = nullptr;
  DraftScope scope_;
  DraftMemory* memory_ = nullptr;
  DraftSituation situation_;
  DraftCall call_;
  int steps_ = 0;
  bool is_open_ = false;  // the step has not begun, and may still get drafts
};

/// Null for a reply that is decoded plainly. Otherwise it sets the order's Task::drafts, so it must come before the
/// decoder and outlive it. Refuses options that cannot be had, and adds to the reply's notices.
std::unique_ptr<Drafting> start_drafting(const LoadedModel& model, Order& order, Reply& reply);

}  // namespace impasto
