#pragma once

#include <memory>

#include "core/config.hpp"
#include "models/network.hpp"
#include "models/towers/siglip.hpp"
#include "models/towers/towers.hpp"

// SmolVLM, SmolVLM2 and Idefics3: SigLIP on square tiles, a pixel shuffle and one product, ahead of Llama.

namespace impasto {

struct SmolVlmSizes {
  SiglipSizes tower;
  int scale_factor = 0;  ///< A square of this many patches a side becomes one row.

  static SmolVlmSizes read(const Config& config);

  int tile_rows() const { return tower.patches() / (scale_factor * scale_factor); }
};

std::unique_ptr<Network> load_smolvlm(const Config& config, const Weights& root);
std::unique_ptr<MediaProcessor> load_smolvlm_processor(const ProcessorFiles& files);

}  // namespace impasto
