#pragma once

#include <memory>

#include "core/config.hpp"
#include "models/network.hpp"
#include "models/weights.hpp"

namespace impasto {

/// Llama 2 and 3, and SmolLM.
std::unique_ptr<Network> load_llama(const Config& config, const Weights& root);
std::unique_ptr<Network> load_mistral(const Config& config, const Weights& root);

}  // namespace impasto
