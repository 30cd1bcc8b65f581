#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "impasto/processor.hpp"

namespace impasto {

/// MLX's ways to quantize.
enum class ConvertMode : uint8_t { affine, mxfp4, mxfp8, nvfp4 };

struct ConvertOptions {
  Source source;                 ///< Its progress callback may throw to cancel.
  std::filesystem::path output;  ///< A folder that does not exist yet.
  ConvertMode mode = ConvertMode::affine;
  int bits = 0;                          ///< 2, 3, 4, 5, 6 or 8 for affine. 0 is the mode's own, and 4 for affine.
  int group_size = 0;                    ///< 32, 64 or 128 for affine. 0 is the mode's own, and 64 for affine.
  uint64_t shard_bytes = 5'000'000'000;  ///< A larger matrix has a file to itself.
  int threads = 0;                       ///< 0 is one per core.
};

struct ConvertResult {
  std::string weight_format;
  uint64_t source_bytes = 0;
  uint64_t weight_bytes = 0;
  int shards = 0;
};

/// Saves a quantized copy of a checkpoint in MLX's layout, holding one matrix at a time. The output appears whole or
/// not at all, and replaces nothing.
ConvertResult convert(const ConvertOptions& options);

}  // namespace impasto
