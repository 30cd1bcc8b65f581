#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "checkpoint/file_source.hpp"
#include "image/layout.hpp"

// Which files of a repository a pipeline is made of.

namespace impasto::image {

inline constexpr const char* kTokenizerFolder = "tokenizer";
inline constexpr const char* kSchedulerFile = "scheduler/scheduler_config.json";

/// From model_index.json. Any other pipeline is refused.
Design design_named_in(const Config& index);
/// Refuses a source that holds no image model.
Design find_design(FileSource& source);

/// Bonsai's autoencoder is not among them: it has a repository of its own.
std::map<Component, std::string> folders_of(Design design);

std::vector<std::string> pipeline_file_names(FileSource& source, bool with_weights);
/// For a source that holds one component alone.
std::vector<std::string> component_file_names(FileSource& source, bool with_weights);

}  // namespace impasto::image
