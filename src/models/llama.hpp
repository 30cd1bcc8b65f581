#pragma once

#include <memory>

#include "core/config.hpp"
#include "models/transformer.hpp"

namespace impasto {

/// Fills in everything but the head from the module that holds `embed_tokens`. A window of 0 is full attention.
void load_llama_trunk(Transformer& network, const Config& config, const Weights& model, const TransformerSizes& sizes,
                      const Rope& rope, int window = 0);

/// Llama 2 and 3, and SmolLM.
std::unique_ptr<Network> load_llama(const Config& config, const Weights& root);
std::unique_ptr<Network> load_mistral(const Config& config, const Weights& root);

}  // namespace impasto
