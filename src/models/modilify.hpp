#pragma once

#include <memory>

#include "core/config.hpp"
#include "models/network.hpp"
#include "models/weights.hpp"

namespace impasto {

/// Modilify Mk1: DiffusionGemma, conditioned on a latent module in place of its own last predictions.
std::unique_ptr<Network> load_modilify(const Config& config, const Weights& root);

}  // namespace impasto
