#pragma once

#include <memory>

#include "models/towers/towers.hpp"

namespace impasto {

std::unique_ptr<MediaProcessor> load_qwen2_5_vl_processor(const ProcessorFiles& files);
std::unique_ptr<MediaProcessor> load_qwen3_vl_processor(const ProcessorFiles& files);

}  // namespace impasto
