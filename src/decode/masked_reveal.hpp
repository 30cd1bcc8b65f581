#pragma once

#include <span>
#include <vector>

#include "decode/masked_settings.hpp"

namespace impasto {

/// What the model proposes for a masked position.
struct Candidate {
  int position = 0;
  Token token = 0;
  float confidence = 0;
  float priority = 0;  ///< The greatest is filled first.
};

/// Decides which masks each step fills: its share of the loop's fixed schedule, and every other that is confident.
class RevealRule {
 public:
  /// The settings must outlive it.
  RevealRule(const MaskedSettings& settings, int reply_length);

  /// Makes the schedule of a block of `length` positions, of which `masks` are to be filled.
  void begin_block(int length, std::span<const int> masks);
  /// The most steps that the block takes.
  int steps() const { return static_cast<int>(shares_.size()); }

  Candidate candidate(int position, const RowSummary& summary) const;
  /// Leaves in `masks` those that a step fills: at least one, and all from the last step on. Steps count from 0.
  void choose(std::vector<Candidate>& masks, int step) const;

 private:
  int steps_per_block() const;
  float random_priority(int position) const;
  void share_by_chance(std::span<const int> masks, int steps);
  bool is_confident(float confidence, int rank, int step, float product) const;

  const MaskedSettings* settings_;
  int reply_length_;
  std::vector<int> shares_;  // none is 0: a step that fills nothing would change nothing
};

}  // namespace impasto
