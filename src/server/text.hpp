#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace impasto::server {

inline constexpr std::string_view kWhitespace = " \t\r\n";

inline bool is_space(char c) { return kWhitespace.find(c) != std::string_view::npos; }

inline std::string_view without_trailing_space(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kWhitespace) + 1);
}

inline std::string lowered(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

inline size_t count_characters(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xC0) != 0x80; });
}

/// How much of the end of `text` is the beginning of `marker`, short of all of it.
inline size_t partial_match(std::string_view text, std::string_view marker) {
  for (size_t size = std::min(text.size(), marker.size() - 1); size > 0; --size) {
    if (text.ends_with(marker.substr(0, size))) return size;
  }
  return 0;
}

}  // namespace impasto::server
