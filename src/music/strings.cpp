#include "music/strings.hpp"

#include <algorithm>
#include <charconv>

#include "core/utf8.hpp"
#include "text/bpe/unicode.hpp"

namespace impasto::music {
namespace {

bool is_printable(char32_t c) {
  return !is_control(c) && c != 0x2028 && c != 0x2029 && c != 0xFEFF && c != 0xFFFE && c != 0xFFFF && c != 0x10FFFF;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  return bpe::without_trailing_whitespace(bpe::without_leading_whitespace(text));
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find('\n', begin), text.size());
    lines.push_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return lines;
}

std::string with_plain_line_breaks(std::string_view text) {
  std::string plain;
  char previous = 0;
  for (const char c : without_bom(text)) {
    if (c != '\n' || previous != '\r') plain += c == '\r' ? '\n' : c;
    previous = c;
  }
  return plain;
}

std::string on_one_line(std::string_view text) {
  std::string line;
  while (!text.empty()) {
    const Utf8Char next = decode_utf8(text);
    append_utf8(line, is_printable(next.code_point) ? next.code_point : ' ');
    text.remove_prefix(next.size);
  }
  return std::string(trimmed(line));
}

std::optional<int> to_integer(std::string_view text) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

}  // namespace impasto::music
