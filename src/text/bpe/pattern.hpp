#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "text/bpe/setting.hpp"

namespace impasto::bpe {

using OnMatch = std::function<void(size_t begin, size_t end)>;

/// Reports its matches in valid UTF-8, from left to right. They do not overlap, and may be empty.
using Pattern = std::function<void(std::string_view text, const OnMatch& on_match)>;

Pattern literal_pattern(std::string literal);
/// `source` is in Oniguruma's syntax.
Pattern regex_pattern(std::string_view source);
/// Each character of the class is a match of its own.
Pattern character_pattern(bool (*in_class)(char32_t));
/// Reads {"String": ...} or {"Regex": ...}.
Pattern read_pattern(const Setting& setting);

/// Longer text is refused, also when it is a step of the pipeline that makes it so long.
inline constexpr size_t kMostTextBytes = 256'000'000;
void require_text_fits(size_t bytes);

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view replacement);

}  // namespace impasto::bpe
