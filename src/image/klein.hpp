#pragma once

#include <memory>

#include "core/config.hpp"
#include "image/denoiser.hpp"
#include "models/weights.hpp"

namespace impasto::image {

/// FLUX.2's transformer.
std::unique_ptr<Denoiser> load_klein(const Config& config, const Weights& root);

}  // namespace impasto::image
