#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/locate.hpp"

namespace impasto {

/// Where a checkpoint's files come from: a folder, or a repository. Names are relative to the checkpoint.
class FileSource {
 public:
  virtual ~FileSource() = default;

  /// What messages call this source.
  virtual std::string label() const = 0;

  /// Where files are, once fetched.
  virtual std::filesystem::path folder() const = 0;

  virtual bool has(const std::string& name) = 0;

  /// Every file at the top level. Slower than has(), so only checkpoints without the usual names need it.
  virtual std::vector<std::string> list() = 0;

  /// Makes files that this source has readable in folder().
  virtual void fetch(const std::vector<std::string>& names) = 0;

  /// Throws an error that names the repository to use instead, if the source is in GGUF format.
  virtual void refuse_gguf() = 0;
};

class FolderSource final : public FileSource {
 public:
  explicit FolderSource(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::string label() const override { return folder_.string(); }
  std::filesystem::path folder() const override { return folder_; }
  bool has(const std::string& name) override;
  std::vector<std::string> list() override;
  void fetch(const std::vector<std::string>& names) override;
  void refuse_gguf() override;

 private:
  std::filesystem::path folder_;
};

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kIndexFile = "model.safetensors.index.json";
inline constexpr const char* kTokenizerFile = "tokenizer.json";
inline constexpr const char* kPipelineFile = "model_index.json";
/// Bonsai, which has no index, is known by this.
inline constexpr const char* kPackedPipelineFile = "transformer-packed-mflux/quantization_config.json";

/// The safetensors files that hold the model's weights.
std::vector<std::string> weight_file_names(FileSource& source);

/// tokenizer.json, else the files that stand in for it, else none.
std::vector<std::string> tokenizer_file_names(FileSource& source);

/// The tokenizer's files and the chat templates, as far as the source has them.
std::vector<std::string> text_file_names(FileSource& source);

/// The optional adapter of the family that the fetched config names. Other families cost the source no look-up.
std::vector<std::string> adapter_file_names(FileSource& source);

/// The files of `set` that the source has. Refuses a source without a config, or without weights that are wanted.
std::vector<std::string> needed_file_names(FileSource& source, FileSet set);

}  // namespace impasto
