#include "models/gemma.hpp"

#include <cmath>

#include "models/attention.hpp"

namespace impasto {

Config text_config(const Config& config) { return config.has("text_config") ? config.child("text_config") : config; }

float embedding_scale(int width, DType dtype) {
  float scale = std::sqrt(static_cast<float>(width));
  float stored = 0;
  write_floats({&scale, 1}, dtype, &stored);
  read_floats(&stored, dtype, {&scale, 1});
  return scale;
}

std::vector<bool> read_gemma_sliding_layers(const Config& config, int layers) {
  std::vector<bool> sliding = read_sliding_layers(config, layers);
  const int period = config.size("sliding_window_pattern", 6);
  for (auto index = std::ssize(sliding); index < layers; ++index) sliding.push_back((index + 1) % period != 0);
  return sliding;
}

void ignore_media_towers(const Weights& root) {
  for (const Weights& parent : {root, root / "model", root / "model.encoder"}) {
    for (const char* tower : kMediaTowers) parent.ignore(tower);
  }
}

}  // namespace impasto
