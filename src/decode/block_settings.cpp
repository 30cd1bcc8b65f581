#include "decode/block_settings.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace impasto {
namespace {

/// A nested object overrides the flat keys, unless it is empty.
Config section(const Config& generation, std::string_view key) {
  const Config nested = generation.child(key);
  return nested.keys().empty() ? generation : nested;
}

std::optional<float> read_freeze_threshold(const GenerationOptions& options) {
  if (options.diffusion_sampler == "entropy-bound" && options.threshold) {
    fail(ErrorKind::invalid_argument,
         "threshold does not apply to diffusion_sampler entropy-bound; drop it, or choose confidence-threshold");
  }
  if (options.diffusion_sampler == "confidence-threshold") return options.threshold.value_or(0.9F);
  return options.threshold;
}

}  // namespace

BlockSettings::BlockSettings(const Task& task) : freeze_threshold(read_freeze_threshold(task.options)) {
  const GenerationOptions& options = task.options;
  const Config& generation = task.model->generation_config;

  const int trained = task.model->config.size("canvas_length", 256);
  const std::optional<int> cap =
      options.diffusion_max_canvas_length ? options.diffusion_max_canvas_length : options.block_length;
  if (options.block_length && options.block_length != cap) {
    fail(ErrorKind::invalid_argument, "block_length and diffusion_max_canvas_length both cap the canvas; give one");
  }
  if (options.diffusion_full_canvas && cap.value_or(trained) < trained) {
    fail(ErrorKind::invalid_argument,
         "diffusion_full_canvas asks for {} positions, but diffusion_max_canvas_length allows {}; drop one of them",
         trained, *cap);
  }
  most_canvas = std::min(trained, cap.value_or(trained));
  least_canvas = options.diffusion_full_canvas ? trained : std::min(most_canvas, options.diffusion_min_canvas_length);
  steps = options.max_denoising_steps.value_or(generation.size("max_denoising_steps", 48));

  const Config schedule = section(generation, "linear_temperature_schedule_config");
  t_min = schedule.number("t_min", 0.4F);
  t_max = schedule.positive("t_max", 0.8F);
  if (t_min < 0 || t_min > t_max) schedule.refuse("t_min", "it must be from 0 to t_max");

  const Config stopping = section(generation, "diffusion_stopping_config");
  if (stopping.has("stability_threshold") || stopping.has("confidence_threshold")) {
    early_stop = {stopping.count("stability_threshold", 1), stopping.number("confidence_threshold", 0.005F)};
  }
}

float BlockSettings::temperature(int steps_left) const {
  return t_min + (t_max - t_min) * static_cast<float>(steps_left) / static_cast<float>(steps);
}

int BlockSettings::canvas_length(int tokens_left) const { return std::clamp(tokens_left, least_canvas, most_canvas); }

}  // namespace impasto
