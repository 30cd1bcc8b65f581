#pragma once

#include <filesystem>
#include <string>

#include "core/config.hpp"

namespace impasto {

/// What a checkpoint declares about its quantization. Which modules are packed, and how, the tensors say themselves.
struct DeclaredQuantization {
  std::string method;  ///< For people: "MLX", "compressed-tensors". Empty if the weights are plain.
  /// The weights that share an FP8 scale, unless a row or a whole matrix does.
  int block_rows = 0;
  int block_cols = 0;
  bool can_round_inputs = false;  ///< It has matrices in fp8, mxfp8 or nvfp4.
  bool rounds_inputs = false;     ///< It was made for FP8 inputs.

  explicit operator bool() const { return !method.empty(); }

  /// Reads config.json, or failing that ModelOpt's own file in `folder`, which may be empty. Refuses other methods.
  static DeclaredQuantization read(const Config& config, const std::filesystem::path& folder);
};

inline constexpr const char* kModelOptFile = "hf_quant_config.json";

}  // namespace impasto
