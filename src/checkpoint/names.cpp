#include "checkpoint/names.hpp"

#include <algorithm>
#include <cstdlib>

#include <pwd.h>
#include <unistd.h>

#include "core/utf8.hpp"

namespace impasto {
namespace {

/// The Hub's rule for each half of "org/name". It bars "--", which stands for the slash in the cache.
bool is_repo_part(std::string_view part) {
  constexpr size_t kMostLength = 96;
  constexpr std::string_view kPunctuation = ".-";
  return !part.empty() && part.size() <= kMostLength &&
         lowercase(part).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.-") == std::string::npos &&
         part.find_first_of(kPunctuation) != 0 && part.find_last_of(kPunctuation) != part.size() - 1 &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

std::string_view take_part(std::string_view& path) {
  const std::string_view part = path.substr(0, path.find('/'));
  path.remove_prefix(std::min(part.size() + 1, path.size()));
  return part;
}

}  // namespace

std::optional<HubId> parse_hub_id(std::string_view text) {
  if (text.ends_with('/')) text.remove_suffix(1);
  if (!is_contained_path(text)) return std::nullopt;

  HubId id{.repo = std::string(take_part(text))};
  if (!is_repo_part(id.repo)) return std::nullopt;
  if (text.empty()) return id;  // The Hub's oldest models have no owner.

  const std::string_view name = take_part(text);
  if (!is_repo_part(name)) return std::nullopt;
  id.repo.append("/").append(name);
  if (!text.empty()) id.subfolder.append(text).append("/");
  return id;
}

bool is_contained_path(std::string_view name) {
  constexpr size_t kMostPathBytes = 1024;
  constexpr size_t kMostPartBytes = 255;
  if (name.empty() || name.size() > kMostPathBytes || name.ends_with('/')) return false;
  if (std::ranges::any_of(name, [](unsigned char c) { return c < ' ' || c == '\\'; })) return false;
  while (!name.empty()) {
    const std::string_view part = take_part(name);
    if (part.empty() || part == "." || part == ".." || part.size() > kMostPartBytes) return false;
  }
  return true;
}

bool is_digest(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::filesystem::path expand_home(std::string_view path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  const char* home = std::getenv("HOME");
  if (home == nullptr || *home == '\0') {
    const passwd* user = getpwuid(getuid());
    if (user == nullptr) return path;
    home = user->pw_dir;
  }
  return std::string(home).append(path.substr(1));
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text = without_bom(text);
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

}  // namespace impasto
