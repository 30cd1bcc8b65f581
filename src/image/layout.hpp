#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "checkpoint/quantization.hpp"
#include "core/config.hpp"
#include "impasto/load.hpp"

namespace impasto::image {

enum class Design : uint8_t { klein, klein_kv, bonsai, ideogram };

enum class Component : uint8_t { text_encoder, transformer, unconditional_transformer, vae };

struct ComponentSource {
  std::filesystem::path folder;
  Config config;
  DeclaredQuantization declared;
};

/// What a pipeline's configs say, and where its files are.
struct Layout {
  Design design = Design::klein;
  bool is_distilled = false;
  std::vector<int> taps;  ///< The depths of the text encoder that the transformer reads.
  std::map<Component, ComponentSource> components;
  std::filesystem::path tokenizer;  ///< Empty for a file of configs.
};

/// Sees a Hub model's layout and the size of its weights before any is fetched, and may throw to refuse it.
using LayoutCheck = std::function<void(const Layout& layout, uint64_t weight_bytes)>;

/// Fetches the files that will be read, and no others.
Layout locate_layout(const LoadOptions& options, const LayoutCheck& check);

/// Whether a source is one JSON file that holds a pipeline's configs.
bool is_shape_file(const Source& source);

}  // namespace impasto::image
