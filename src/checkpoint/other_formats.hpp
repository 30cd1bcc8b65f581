#pragma once

#include <string_view>

#include "checkpoint/mapped_file.hpp"

// Files that people have in place of a checkpoint, and what to tell them.

namespace impasto {

/// Refuses a GGUF file, a PyTorch archive or a Git LFS pointer. Any other file passes.
void refuse_other_formats(const MappedFile& file);

/// Refuses a GGUF repository. Its `base_model` may be empty.
[[noreturn]] void refuse_gguf_repository(std::string_view repo, std::string_view base_model);

}  // namespace impasto
