#pragma once

#include <memory>

#include "core/config.hpp"
#include "models/network.hpp"
#include "models/towers/towers.hpp"
#include "models/weights.hpp"

// nanoLLaVA: SigLIP on the whole picture and two products, ahead of Qwen2.

namespace impasto {

std::unique_ptr<Network> load_llava_qwen2(const Config& config, const Weights& root);
std::unique_ptr<MediaProcessor> load_llava_processor(const ProcessorFiles& files);

}  // namespace impasto
