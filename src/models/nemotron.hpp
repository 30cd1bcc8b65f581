#pragma once

#include <filesystem>
#include <memory>

#include "core/config.hpp"
#include "models/network.hpp"
#include "models/weights.hpp"

namespace impasto {

/// Nemotron-Labs-Diffusion: Llama's layers, trained for causal and for bidirectional passes.
std::unique_ptr<Network> load_nemotron(const Config& config, const Weights& root);

/// Gives such a network the LoRA in the folder's linear_spec_lora, if there is one. Only drafts use it.
void load_nemotron_draft_adapter(Network& network, Backend& backend, const std::filesystem::path& folder);

}  // namespace impasto
