#pragma once

#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "core/config.hpp"
#include "impasto/options.hpp"
#include "models/network.hpp"
#include "models/weights.hpp"

namespace impasto {

class MediaProcessor;
struct ProcessorFiles;

struct Family {
  std::string_view model_type;
  std::unique_ptr<Network> (*load)(const Config& config, const Weights& root);
  std::vector<DecoderKind> decoders;  ///< Those that it can be run with; its own is first.
  /// Loads what the checkpoint's folder may hold besides the weights.
  void (*load_extras)(Network& network, Backend& backend, const std::filesystem::path& folder) = nullptr;
  std::vector<std::string_view> eight_bit_modules;  ///< Those that mlx-vlm's converter spares; see Recipe.
  /// For a family whose networks may have towers. What it throws keeps a checkpoint from taking media, not from
  /// loading.
  std::unique_ptr<MediaProcessor> (*load_processor)(const ProcessorFiles& files) = nullptr;
};

/// The family that a config.json names. Any other is refused.
const Family& find_family(const Config& config);

}  // namespace impasto
