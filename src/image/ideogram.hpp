#pragma once

#include <memory>

#include "core/config.hpp"
#include "image/denoiser.hpp"
#include "models/weights.hpp"

namespace impasto::image {

/// Ideogram 4's two transformers, of which the second never sees text.
std::unique_ptr<Denoiser> load_ideogram(const Config& config, const Weights& root, const Config& unconditional_config,
                                        const Weights& unconditional_root);

}  // namespace impasto::image
