#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/sampling.hpp"
#include "decode/task.hpp"

// What the decoders of uniform-noise models (DiffusionGemma, Modilify) share.

namespace impasto {

/// A uniformly random id for a position of the sequence, new at each step.
Token noise_token(const Task& task, int position, uint32_t step);

/// The entropy-bound sampler. It takes positions by rising entropy, each while those before it sum to at most `bound`.
class EntropyBound {
 public:
  /// Takes the bound from the checkpoint's generation config, and refuses any other sampler there.
  explicit EntropyBound(const Config& generation_config);

  /// The accepted positions, valid until the next call.
  std::span<const int> accept(std::span<const RowSummary> rows);

 private:
  float bound_;
  std::vector<int> order_;
};

}  // namespace impasto
