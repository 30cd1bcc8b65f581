#pragma once

#include <optional>

#include "decode/task.hpp"

namespace impasto {

/// The settings of block diffusion: the request's, else the checkpoint's.
struct BlockSettings {
  explicit BlockSettings(const Task& task);

  /// The schedule falls from t_max on the first step, to just above t_min on the last.
  float temperature(int steps_left) const;
  int canvas_length(int tokens_left) const;

  int least_canvas = 0;
  int most_canvas = 0;
  int steps = 0;
  float t_min = 0;
  float t_max = 0;
  std::optional<float> freeze_threshold;  ///< Set for the confidence-threshold sampler.

  struct EarlyStop {
    int stable_steps;
    float mean_entropy;
  };
  std::optional<EarlyStop> early_stop;
};

}  // namespace impasto
