#pragma once

#include <array>
#include <vector>

#include "core/config.hpp"
#include "models/weights.hpp"

// What Gemma's generations have in common.

namespace impasto {

/// The text model's part of a config, which may be all of it.
Config text_config(const Config& config);

/// sqrt(width), rounded to the checkpoint's type as its own code does: 53 for 2816 in bfloat16.
float embedding_scale(int width, DType dtype);

/// For each layer, whether it has a sliding window: by `layer_types`, or else all but every sixth.
std::vector<bool> read_gemma_sliding_layers(const Config& config, int layers);

inline constexpr std::array kMediaTowers = {"vision_tower.", "multi_modal_projector.", "embed_vision.", "audio_tower.",
                                            "embed_audio."};

/// Lets a checkpoint hold tensors of vision and audio towers that go unused.
void ignore_media_towers(const Weights& root);

}  // namespace impasto
