#pragma once

#include <span>
#include <vector>

#include "cache/sequence_cache.hpp"
#include "decode/decoder.hpp"
#include "models/drafters/draft_network.hpp"

namespace impasto {

/// Consecutive entries of a cache, as rows of a drafter's pass.
struct DraftRun {
  const SequenceCache* cache = nullptr;
  int first_entry = 0;
  std::span<const Token> tokens;
  int first_position = 0;
  int first_source = -1;  ///< The row of the model's last pass whose hidden state the first one takes, if any.
  Blocks blocks;
};

/// Lays out one pass of a drafter: its leading rows, and then any others.
class DraftBatch {
 public:
  /// All must outlive it. `groups` counts those of the caches that its runs will name.
  DraftBatch(const Backend& backend, const DraftShape& shape, int groups, int model_vocabulary, Program& program);

  void clear();
  /// Returns its first row.
  int add(const DraftRun& run);
  void end_leading_rows();
  /// Asks a leading row for the token that the model would draw with `sampling` in the row at `position`.
  void add_draw(int row, const Sampling& sampling, int position);
  const Batch& finish();

  int leading_rows() const { return leading_; }
  /// For each row, as DraftRun::first_source.
  std::span<const int> sources() const { return sources_; }
  Token token_of(const RowSummary& summary) const;

 private:
  void pad(int rows);
  void add_adjustments(std::span<const Adjustment> adjustments);

  const Backend* backend_;
  const DraftShape* shape_;
  int groups_;
  int vocabulary_;  // of the tokens that both networks have
  Program* program_;
  std::vector<int> head_rows_;  // by token, or negative; empty unless the head has tokens of its own
  Batch batch_;
  std::vector<int> sources_;
  int leading_ = 0;  // once they have ended
};

}  // namespace impasto
