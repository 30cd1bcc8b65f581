#pragma once

#include <memory>

#include "core/config.hpp"
#include "models/network.hpp"
#include "models/weights.hpp"

namespace impasto {

/// Gemma 4's autoregressive text model, alone or out of a checkpoint that also has the media towers.
std::unique_ptr<Network> load_gemma4(const Config& config, const Weights& root);

}  // namespace impasto
