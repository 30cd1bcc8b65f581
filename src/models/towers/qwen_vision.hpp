#pragma once

#include <memory>

#include "models/towers/towers.hpp"
#include "models/weights.hpp"

namespace impasto {

/// The vision towers, for a text model of width `hidden`. Null for a checkpoint without one.
std::unique_ptr<Towers> load_qwen2_5_vision(const Config& config, const Weights& root, int hidden);
std::unique_ptr<Towers> load_qwen3_vision(const Config& config, const Weights& root, int hidden);

}  // namespace impasto
