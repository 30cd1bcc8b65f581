#pragma once

#include <filesystem>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

#include "impasto/error.hpp"

namespace impasto {

/// Keeps keys in file order, which chat templates and schemas depend on. Finding a key takes linear time, so large
/// objects (vocabularies, safetensors headers) are read with nlohmann::json or a SAX handler instead.
using Json = nlohmann::ordered_json;

inline constexpr int kMostJsonDepth = 128;

/// Refuses text whose brackets nest deeper than kMostJsonDepth. Copying or printing such a value would overflow the
/// stack, so every reader of JSON calls this first.
void require_shallow_json(std::string_view text, std::string_view what, ErrorKind kind);

/// Parses `text`, which may start with a BOM. An error of `kind` names `what` was being read, and the place.
Json parse_json(std::string_view text, std::string_view what, ErrorKind kind);

/// Reads one of a checkpoint's small JSON files.
Json read_json(const std::filesystem::path& path);

}  // namespace impasto
