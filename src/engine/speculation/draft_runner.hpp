#pragma once

#include <memory>
#include <span>
#include <vector>

#include "decode/speculation_costs.hpp"
#include "engine/speculation/checkpoint.hpp"
#include "engine/speculation/draft_batch.hpp"
#include "engine/speculation/draft_call.hpp"
#include "engine/speculation/draft_memories.hpp"

namespace impasto {

/// A drafter on its model's device. It drafts for all its callers together, one pass for each token or one in all.
class DraftRunner {
 public:
  /// The model must stay on its device, and the costs alive, as long as it lives.
  DraftRunner(std::shared_ptr<const DrafterCheckpoint> checkpoint, const LoadedModel& model, const PassCosts& passes);

  const std::shared_ptr<const DrafterCheckpoint>& checkpoint() const { return checkpoint_; }
  DraftMemories& memories() { return memories_; }
  const DraftMemories& memories() const { return memories_; }
  DrafterCost& cost() { return cost_; }

  /// For a whole model: the tokens that it has yet to read, besides the last.
  int count_unread(DraftMemory& memory, std::span<const Token> history) const;

  /// Reorders the calls. `model_pass` is the one that ran last.
  void run(std::span<DraftCall*> calls, const Pass& model_pass);

 private:
  using Calls = std::span<DraftCall* const>;

  bool stores_rows() const { return kind_ == DraftKind::dflash || kind_ == DraftKind::eagle3; }
  void draft(Calls calls, const Pass& model_pass);
  void prepare_memories(Calls calls);
  void catch_up(DraftCall& call);
  void find_earlier_rows(DraftCall& call);
  /// Runs one pass. With `model_pass`, it takes in the calls' rows.
  void draft_once(Calls calls, const Pass* model_pass);
  void add_leading_rows(const DraftCall& call);
  void add_block(const DraftCall& call);
  void add_other_rows(const DraftCall& call);
  int add_entries(const DraftMemory& memory, int first, int end);
  /// Returns the summaries of the draws.
  std::span<const RowSummary> run_pass(const Pass* model_pass);
  Tensor gather_tapped(const Pass& model_pass);
  Tensor carry_for(int rows);

  std::shared_ptr<const DrafterCheckpoint> checkpoint_;
  DraftKind kind_;
  Backend* backend_;
  const PassCosts* passes_;
  WeightStore weights_;
  std::unique_ptr<DraftNetwork> network_;
  DrafterCost cost_;
  DraftMemories memories_;
  Pass pass_;
  DraftBatch batch_;
  Buffer carry_;
  int carry_rows_ = 0;
  std::vector<Token> tokens_;
  std::vector<float> scores_;
  std::vector<RowSummary> summaries_;

  // Of the run in progress.
  double effort_ = 0;     // what passes of its sizes would cost the model
  bool is_usual_ = true;  // it reads little besides drafting, so its time says what drafting costs
  bool has_overflowed_ = false;
};

}  // namespace impasto
