#pragma once

#include <memory>

#include "core/config.hpp"
#include "models/network.hpp"
#include "models/weights.hpp"

namespace impasto {

/// LLaDA-8B and LLaDA 1.5: Llama's layers under OLMo's names.
std::unique_ptr<Network> load_llada(const Config& config, const Weights& root);

}  // namespace impasto
