#pragma once

#include <memory>

#include "core/config.hpp"
#include "image/denoiser.hpp"
#include "models/weights.hpp"

namespace impasto::image {

/// FLUX.2's transformer. With `caches_references`, those see only each other, free of noise, and are read once.
std::unique_ptr<Denoiser> load_klein(const Config& config, const Weights& root, bool caches_references);

}  // namespace impasto::image
