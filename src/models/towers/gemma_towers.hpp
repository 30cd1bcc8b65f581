#pragma once

#include <memory>

#include "models/towers/towers.hpp"
#include "models/weights.hpp"

namespace impasto {

/// Those of Gemma 4's towers that both the config and the weights have, for a text model of width `hidden`. Null if
/// there is none.
std::unique_ptr<Towers> load_gemma_towers(const Config& config, const Weights& root, int hidden);

/// What transformers calls the arrays of a picture or a video.
struct GemmaArrayNames {
  static GemmaArrayNames of(MediaKind kind);

  const char* pixels;
  const char* positions;
};

inline constexpr const char* kGemmaAudioArray = "input_features";

}  // namespace impasto
