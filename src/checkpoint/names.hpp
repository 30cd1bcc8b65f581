#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace impasto {

struct HubId {
  std::string repo;       ///< "org/name".
  std::string subfolder;  ///< Empty, or ends with a slash.
};

/// Splits org/name[/subfolder]. Gives nothing for text that no repository can be called.
std::optional<HubId> parse_hub_id(std::string_view text);

/// Whether `name`, appended to a folder's path, stays within that folder.
bool is_contained_path(std::string_view name);

/// Whether `text` is a whole SHA-1 or SHA-256 in lower-case hexadecimal.
bool is_digest(std::string_view text);

/// Replaces a leading "~" by the home folder, as a shell would have.
std::filesystem::path expand_home(std::string_view path);

std::string lowercase(std::string_view text);
std::string_view trimmed(std::string_view text);

}  // namespace impasto
