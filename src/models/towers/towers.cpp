#include "models/towers/towers.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "text/tokenizer.hpp"

namespace impasto {
namespace {

namespace fs = std::filesystem;

constexpr const char* kProcessorFile = "processor_config.json";
constexpr const char* kPreprocessorFile = "preprocessor_config.json";

Config load_if_present(const fs::path& path) { return exists(path) ? Config::load(path) : Config(); }

std::vector<float> read_channels(const Config& config, const Json& json, const char* key) {
  if (!config.has(key)) return {};
  const Json& values = json.at(key);
  if (values.is_number()) return std::vector<float>(3, config.number(key));
  if (!values.is_array() || values.size() != 3 || !std::ranges::all_of(values, std::mem_fn(&Json::is_number))) {
    config.refuse(key, "it must be one number or three");
  }
  return values.get<std::vector<float>>();
}

ProcessorConfig with_channels(const Config& config, const Json& json) {
  return {config, read_channels(config, json, "image_mean"), read_channels(config, json, "image_std")};
}

/// What processor_config.json has at `key`, or else the first of these files.
ProcessorConfig find_config(const fs::path& folder, const Config& processor, const char* key,
                            std::initializer_list<const char*> files) {
  if (processor.has_object(key)) return with_channels(processor.child(key), read_json(folder / kProcessorFile).at(key));
  for (const char* file : files) {
    if (exists(folder / file)) return with_channels(Config::load(folder / file), read_json(folder / file));
  }
  return {Config::parse("{}", quote((folder / kPreprocessorFile).string()))};
}

}  // namespace

ProcessorFiles ProcessorFiles::load(const fs::path& folder, const Tokenizer& tokenizer) {
  const Config processor = load_if_present(folder / kProcessorFile);
  return {
      .model = Config::load(folder / "config.json"),
      .processor = processor,
      .image = find_config(folder, processor, "image_processor", {kPreprocessorFile}),
      .video = find_config(folder, processor, "video_processor", {"video_preprocessor_config.json", kPreprocessorFile}),
      .audio = find_config(folder, processor, "feature_extractor", {kPreprocessorFile}),
      .tokenizer = &tokenizer};
}

std::string ProcessorFiles::spell(const Config& config, std::string_view key, std::optional<Token> fallback) const {
  const std::string_view spelling = tokenizer->bytes(config.count(key, fallback));
  if (spelling.empty()) config.refuse(key, "the tokenizer has no such token");
  return std::string(spelling);
}

}  // namespace impasto
