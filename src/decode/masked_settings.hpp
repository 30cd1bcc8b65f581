#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "decode/decoder.hpp"
#include "decode/task.hpp"

namespace impasto {

/// The reference loops of masked diffusion. docs/masked-diffusion.md describes them.
enum class MaskedLoop : uint8_t { llada2_0, llada2_1, sdar, bd3lm, mdlm, dream, nemotron, linear_speculative };

std::string_view name_of(MaskedLoop loop);

enum class NemotronSampler : uint8_t { native, fixed, threshold_ref, threshold_bound, cumulative_error };

/// The order in which masks are filled.
enum class MaskOrder : uint8_t { random, confidence, margin, entropy };

/// The settings of a masked model: the request's, else the checkpoint's, else those of its loop.
struct MaskedSettings {
  /// Refuses an option that the loop has no use for.
  explicit MaskedSettings(const Task& task);

  /// LLaDA2's layout: blocks count from position 0, so the first shares the prompt's tail, and the last is whole.
  bool is_aligned() const {
    return loop == MaskedLoop::llada2_0 || loop == MaskedLoop::llada2_1 || loop == MaskedLoop::sdar;
  }
  /// Whether the whole sequence, with its prompt, attends by `blocks`. Finished blocks can then be cached.
  bool is_block_causal() const { return is_aligned() || loop == MaskedLoop::bd3lm; }
  /// Whether every position sees every other, so that nothing can be cached.
  bool is_bidirectional() const { return loop == MaskedLoop::mdlm || loop == MaskedLoop::dream; }

  /// How sure the model is of the draw in a summary that was made with `sampling`.
  float confidence(const RowSummary& summary) const;

  MaskedLoop loop;
  bool is_loop_a_guess = false;
  Token mask;
  Blocks blocks;
  float threshold = 1;
  Sampling sampling;         ///< Without a step or adjustments.
  std::optional<int> steps;  ///< As given: for a block or for the reply, as the loop counts them.

  MaskOrder order = MaskOrder::confidence;
  int num_to_transfer = 1;
  int max_transfer_per_step = 0;
  float min_threshold = 1;

  struct Editing {
    float threshold;
    int max_post_steps;
    int stability_steps;
  };
  std::optional<Editing> editing;

  NemotronSampler sampler = NemotronSampler::native;
  float sampling_scaling_factor = 1;
  float ar_weight = 0;
};

}  // namespace impasto
