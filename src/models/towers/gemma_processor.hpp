#pragma once

#include <memory>

#include "models/towers/towers.hpp"

namespace impasto {

std::unique_ptr<MediaProcessor> load_gemma4_processor(const ProcessorFiles& files);
/// For pictures alone. Modilify has it too.
std::unique_ptr<MediaProcessor> load_diffusion_gemma_processor(const ProcessorFiles& files);

}  // namespace impasto
