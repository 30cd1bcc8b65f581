#pragma once

#include <memory>

#include "core/config.hpp"
#include "models/network.hpp"
#include "models/weights.hpp"

namespace impasto {

/// LLaDA2.0 and 2.1: a mixture of experts with a shared one, and a fused attention product.
std::unique_ptr<Network> load_llada2(const Config& config, const Weights& root);

}  // namespace impasto
