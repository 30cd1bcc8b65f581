#include "checkpoint/file_source.hpp"

#include <algorithm>
#include <array>

#include "checkpoint/mapped_file.hpp"
#include "checkpoint/names.hpp"
#include "checkpoint/other_formats.hpp"
#include "checkpoint/quantization.hpp"
#include "checkpoint/safetensors.hpp"
#include "core/config.hpp"
#include "core/error.hpp"

namespace impasto {
namespace {

constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";
constexpr const char* kVocabularyFile = "vocab.json";
constexpr const char* kMergesFile = "merges.txt";

constexpr std::array kOptionalTextFiles = {"generation_config.json",  kTokenizerConfigFile,
                                           "special_tokens_map.json", "chat_template.jinja",
                                           "chat_template.json",      "additional_chat_templates/tool_use.jinja"};
constexpr std::array kProcessorFiles = {"preprocessor_config.json", "processor_config.json",
                                        "video_preprocessor_config.json"};

/// Mistral's own copy of the weights, adapters, and the "._" files that macOS leaves on other disks do not count.
bool holds_weights(const std::string& name) {
  const std::string lower = lowercase(name);
  return lower.ends_with(".safetensors") && !lower.starts_with("consolidated") && !lower.starts_with("adapter") &&
         !lower.starts_with('.');
}

bool holds_pickled_weights(const std::string& name) {
  return name != "training_args.bin" && (name.ends_with(".bin") || name.ends_with(".pt") || name.ends_with(".pth"));
}

/// All N of the files named model-I-of-N.safetensors, or none if they are not one whole set.
std::vector<std::string> numbered_shards(FileSource& source) {
  std::vector<std::string> names = source.list();
  std::erase_if(names, [](const std::string& name) { return !holds_weights(name); });
  std::ranges::sort(names);
  for (size_t index = 0; index < names.size(); ++index) {
    if (names[index] != fmt::format("model-{:05}-of-{:05}.safetensors", index + 1, names.size())) return {};
  }
  return names;
}

std::vector<std::string> indexed_shards(FileSource& source, const std::string& index) {
  source.fetch({index});
  std::vector<std::string> shards = read_shard_names(source.folder() / index);
  if (std::ranges::none_of(shards, [&](const std::string& shard) { return source.has(shard); })) {
    // A conversion may carry its original's index, which counts more shards. mlx-vlm loads those too.
    if (std::vector<std::string> numbered = numbered_shards(source); !numbered.empty()) return numbered;
  }
  for (const std::string& shard : shards) {
    if (source.has(shard)) continue;
    fail(ErrorKind::bad_checkpoint, "{} lacks the shard {} that its {} names; get a complete copy of the model",
         quote(source.label()), quote(shard), index);
  }
  return shards;
}

}  // namespace

bool FolderSource::has(const std::string& name) {
  // A file that cannot be examined counts, so that reading it reports the real cause.
  std::error_code ignored;
  return status(folder_ / name, ignored).type() != std::filesystem::file_type::not_found;
}

std::vector<std::string> FolderSource::list() {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder_, error), end; entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  if (error) {
    fail(ErrorKind::not_found, "cannot list {}: {}; check the path and its permissions", quote(label()),
         error.message());
  }
  std::ranges::sort(names);
  return names;
}

void FolderSource::fetch(const std::vector<std::string>& names) {
  for (const std::string& name : names) refuse_other_formats(MappedFile(folder_ / name));
}

void FolderSource::refuse_gguf() {
  for (const std::string& name : list()) {
    if (lowercase(name).ends_with(".gguf")) refuse_other_formats(MappedFile(folder_ / name));
  }
}

std::vector<std::string> weight_file_names(FileSource& source) {
  for (const std::string whole : {kWeightsFile, "diffusion_pytorch_model.safetensors"}) {
    if (source.has(whole)) return {whole};
    if (const std::string index = whole + ".index.json"; source.has(index)) return indexed_shards(source, index);
  }

  std::vector<std::string> names = source.list();
  if (std::ranges::any_of(names, holds_weights)) {
    std::erase_if(names, [](const std::string& name) { return !holds_weights(name); });
    return names;
  }
  source.refuse_gguf();
  if (const auto pickled = std::ranges::find_if(names, holds_pickled_weights); pickled != names.end()) {
    fail(ErrorKind::unsupported,
         "{} has only pickled weights ({}), and Impasto reads safetensors; save them again with save_pretrained()",
         quote(source.label()), quote(*pickled));
  }
  fail(ErrorKind::not_found, "{} has no {}; name a folder or repository that holds the model's weights",
       quote(source.label()), kWeightsFile);
}

std::vector<std::string> tokenizer_file_names(FileSource& source) {
  if (source.has(kTokenizerFile)) return {kTokenizerFile};
  if (!source.has(kTokenizerConfigFile) || !source.has(kVocabularyFile) || !source.has(kMergesFile)) return {};
  std::vector<std::string> names = {"added_tokens.json", kVocabularyFile, kMergesFile};
  if (!source.has(names.front())) names.erase(names.begin());
  return names;
}

std::vector<std::string> text_file_names(FileSource& source) {
  std::vector<std::string> names;
  for (const char* name : kOptionalTextFiles) {
    if (source.has(name)) names.emplace_back(name);
  }
  // The tokenizer comes last, so that a cache which holds it holds the optional files too.
  for (std::string& name : tokenizer_file_names(source)) names.push_back(std::move(name));
  return names;
}

std::vector<std::string> adapter_file_names(FileSource& source) {
  constexpr const char* kDraftAdapterFile = "linear_spec_lora/adapter_model.safetensors";
  const Config config = Config::load(source.folder() / kConfigFile);
  if (config.text("model_type", "") != "nemotron_labs_diffusion" || !source.has(kDraftAdapterFile)) return {};
  return {kDraftAdapterFile};
}

std::vector<std::string> needed_file_names(FileSource& source, FileSet set) {
  // A pipeline's repository may have a config.json too, but no tokenizer beside it.
  const bool is_incomplete =
      !source.has(kConfigFile) || (set != FileSet::config && tokenizer_file_names(source).empty());
  if (is_incomplete && (source.has(kPipelineFile) || source.has(kPackedPipelineFile))) {
    throw ImageModelGiven(
        fmt::format("{} makes images, not text; use it with generate --output-modality image", quote(source.label())));
  }
  if (!source.has(kConfigFile)) {
    source.refuse_gguf();
    fail(ErrorKind::not_found, "{} has no {}; name the folder or subfolder that holds the model", quote(source.label()),
         kConfigFile);
  }
  std::vector<std::string> names = {kConfigFile};
  if (set == FileSet::config) return names;
  for (const char* name : kProcessorFiles) {
    if (source.has(name)) names.emplace_back(name);
  }
  for (std::string& name : text_file_names(source)) names.push_back(std::move(name));
  if (set == FileSet::text) return names;
  if (source.has(kModelOptFile)) names.emplace_back(kModelOptFile);
  for (std::string& name : weight_file_names(source)) names.push_back(std::move(name));
  return names;
}

}  // namespace impasto
