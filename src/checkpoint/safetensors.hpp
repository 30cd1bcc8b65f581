#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/mapped_file.hpp"
#include "core/dtype.hpp"

namespace impasto {

struct SafetensorsEntry {
  std::string name;
  std::string type;  ///< As the format spells it: "BF16".
  std::vector<int64_t> shape;
  std::string_view bytes;
};

/// Nothing for a type that is not float32, float16 or bfloat16.
std::optional<DType> float_type(std::string_view type);

/// Reads a file's header, and checks that its tensors fill the rest of the file exactly once.
std::vector<SafetensorsEntry> read_safetensors(const MappedFile& file);

/// The files that a model.safetensors.index.json names, each once, and all within its folder.
std::vector<std::string> read_shard_names(const std::filesystem::path& index);

}  // namespace impasto
