#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace impasto::music {

std::string_view trimmed(std::string_view text);
inline bool is_blank(std::string_view text) { return trimmed(text).empty(); }
inline bool is_indented(std::string_view text) { return text.starts_with(' ') || text.starts_with('\t'); }

std::vector<std::string_view> lines_of(std::string_view text);

/// Without a BOM, and with "\n" for every line break.
std::string with_plain_line_breaks(std::string_view text);

/// Trimmed, with a space for each line break, tab and other character that YAML would have to escape.
std::string on_one_line(std::string_view text);

std::optional<int> to_integer(std::string_view text);

}  // namespace impasto::music
