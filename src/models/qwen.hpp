#pragma once

#include <memory>

#include "core/config.hpp"
#include "models/network.hpp"
#include "models/weights.hpp"

namespace impasto {

std::unique_ptr<Network> load_qwen2(const Config& config, const Weights& root);
std::unique_ptr<Network> load_qwen3(const Config& config, const Weights& root);
std::unique_ptr<Network> load_qwen3_moe(const Config& config, const Weights& root);

std::unique_ptr<Network> load_qwen2_5_vl(const Config& config, const Weights& root);
std::unique_ptr<Network> load_qwen3_vl(const Config& config, const Weights& root);
std::unique_ptr<Network> load_qwen3_vl_moe(const Config& config, const Weights& root);

}  // namespace impasto
