#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

namespace impasto {

/// Whether `digest` is the file's SHA-256 or SHA-1, taken plainly (as for Git LFS) or as a Git blob.
/// Calls `tick` as it reads.
bool has_digest(const std::filesystem::path& path, std::string_view digest, const std::function<void()>& tick);

}  // namespace impasto
