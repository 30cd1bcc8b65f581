#include "cli/wrapping.hpp"

#include <utf8proc.h>

namespace impasto::cli {

int display_width(char32_t c) { return utf8proc_charwidth(static_cast<utf8proc_int32_t>(c)); }

std::vector<Line> wrap(std::u32string_view text, int columns) {
  std::vector<Line> lines;
  size_t first = 0;
  size_t word = 0;  // where the last word of the line starts
  int line_width = 0;
  int word_width = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const int width = display_width(text[i]);
    const auto overflows = [&] { return width > 0 && line_width > 0 && line_width + width > columns; };
    if (text[i] == '\n' || (text[i] == ' ' && overflows())) {
      lines.push_back({first, i});
      first = word = i + 1;
      line_width = word_width = 0;
      continue;
    }
    while (overflows()) {
      if (word == first) {
        word = i;
        word_width = 0;
      }
      lines.push_back({first, word});
      first = word;
      line_width = word_width;
    }
    line_width += width;
    word_width += width;
    if (text[i] == ' ') {
      word = i + 1;
      word_width = 0;
    }
  }
  lines.push_back({first, text.size()});
  return lines;
}

}  // namespace impasto::cli
