#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace impasto {

/// Reads a whole file or pipe. One that is absent, unreadable or longer than `most_bytes` is refused by name.
std::string read_file(const std::filesystem::path& path, size_t most_bytes);

}  // namespace impasto
