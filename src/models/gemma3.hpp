#pragma once

#include <memory>

#include "core/config.hpp"
#include "models/network.hpp"
#include "models/weights.hpp"

namespace impasto {

/// Gemma 3's text model, alone or out of a checkpoint that also has the vision tower.
std::unique_ptr<Network> load_gemma3(const Config& config, const Weights& root);

}  // namespace impasto
