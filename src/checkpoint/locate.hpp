#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "impasto/error.hpp"
#include "impasto/types.hpp"

namespace impasto {

/// How much of a checkpoint the caller will read. Each set includes those before it.
enum class FileSet : uint8_t {
  config,  ///< config.json.
  text,    ///< The generation config, the tokenizer, the chat templates and the processors' configs.
  all,     ///< The weights.
};

class FileSource;

struct CheckpointRequest {
  std::string model;  ///< A folder, or a Hub id: org/repo[/subfolder].
  std::string revision = "main";
  bool force_download = false;
  FileSet files = FileSet::all;
  ProgressCallback progress;  ///< May throw to cancel; the next download resumes where this one stopped.
  NoticeCallback notice;
  /// Sees the config.json of a Hub model and the size of its weights before any is fetched, and may throw to refuse it.
  std::function<void(const std::filesystem::path& config, uint64_t weight_bytes)> check_config;
  /// Names another model to use when the disk has only so much room, or returns an empty string.
  std::function<std::string(uint64_t room)> smaller_model;
  std::vector<std::string> optional_files;  ///< Fetched too, if the repository has them.
  /// For another layout than transformers': names the files to fetch, and throws if the source lacks one.
  /// `check_config` then gets the folder, with all of them but the weights.
  std::function<std::vector<std::string>(FileSource&)> choose_files;
};

/// A model that makes images was given where a language model is needed.
class ImageModelGiven : public Error {
 public:
  explicit ImageModelGiven(const std::string& message) : Error(ErrorKind::invalid_argument, message) {}
};

/// Returns the folder that holds the checkpoint, after fetching what huggingface_hub's cache lacks.
std::filesystem::path locate_checkpoint(const CheckpointRequest& request);

}  // namespace impasto
