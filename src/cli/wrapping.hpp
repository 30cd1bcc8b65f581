#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace impasto::cli {

/// The columns that a terminal gives a character: 0 for a combining one, and 2 for a wide one.
int display_width(char32_t c);

/// Characters [first, end) of a text.
struct Line {
  size_t first = 0;
  size_t end = 0;
};

/// Breaks a text at its line feeds, and between words to fit `columns`. A longer word is split, but never before a
/// combining character. There is at least one line.
std::vector<Line> wrap(std::u32string_view text, int columns);

}  // namespace impasto::cli
