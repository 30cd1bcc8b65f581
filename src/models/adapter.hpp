#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/safetensors.hpp"

namespace impasto {

class FileSource;

/// Makes a matrix W into W + up down, and then with DoRA scales each row to its magnitude.
struct LowRankUpdate {
  std::string source;  ///< One of its tensors, for messages.
  int outputs = 0;
  int rank = 0;
  int inputs = 0;
  std::vector<float> up;    ///< [outputs, rank], with the adapter's scale.
  std::vector<float> down;  ///< [rank, inputs].
  std::vector<float> magnitudes;

  /// An embedding table is stored the other way round from the product that its update describes.
  LowRankUpdate transposed() const;
};

/// The files of a LoRA or DoRA adapter, whichever library wrote them.
struct Adapter {
  explicit Adapter(const std::filesystem::path& folder);

  static constexpr const char* kConfigFile = "adapter_config.json";
  /// The name of its other file. Refuses a source that lacks either.
  static std::string find_weights(FileSource& source);

  MappedFile file;
  std::string digest;
  /// PEFT wraps modules, so it tells apart those that share their weights. MLX's models have one module for them.
  bool is_peft = false;
  // By common_name. Each expert's projections are on their own, as in "layers.0.mlp.experts.3.up_proj".
  std::map<std::string, LowRankUpdate, std::less<>> updates;
  std::map<std::string, SafetensorsEntry, std::less<>> replacements;
};

/// The name of a module or a tensor without what libraries and exports wrap it in.
std::string common_name(std::string_view name);

}  // namespace impasto
