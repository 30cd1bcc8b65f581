#include "text/jinja/strings.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include <utf8proc.h>

namespace impasto::jinja {
namespace {

bool starts_character(char byte) { return (static_cast<uint8_t>(byte) & 0xC0U) != 0x80; }

utf8proc_category_t category(char32_t c) { return utf8proc_category(static_cast<int32_t>(c)); }

bool is_cased(char32_t c) { return is_lower(c) || is_upper(c) || category(c) == UTF8PROC_CATEGORY_LT; }

void append_lower(std::string& out, char32_t c, bool ends_word) {
  if (c == U'\u0130') {
    out += "i\xCC\x87";  // the dot stays, as a combining mark
  } else if (c == U'\u03A3' && ends_word) {
    append_utf8(out, U'\u03C2');
  } else {
    append_utf8(out, static_cast<char32_t>(utf8proc_tolower(static_cast<int32_t>(c))));
  }
}

// utf8proc maps one character to one. Those whose capital is several (ß, ligatures) are found by their case folding.
void append_capital(std::string& out, char32_t c, bool title) {
  std::array<int32_t, 4> parts{};
  auto count = utf8proc_decompose_char(static_cast<int32_t>(c), parts.data(), parts.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count <= 1 || is_upper(c)) {
    parts[0] = static_cast<int32_t>(c);
    count = 1;
  }
  append_utf8(out, static_cast<char32_t>(title ? utf8proc_totitle(parts[0]) : utf8proc_toupper(parts[0])));
  for (size_t i = 1; i < static_cast<size_t>(count); ++i) {
    append_utf8(out, static_cast<char32_t>(title ? parts.at(i) : utf8proc_toupper(parts.at(i))));
  }
}

}  // namespace

size_t count_characters(std::string_view text) {
  return static_cast<size_t>(std::ranges::count_if(text, starts_character));
}

size_t character_offset(std::string_view text, size_t index) {
  size_t at = 0;
  for (size_t seen = 0; at < text.size(); ++at) {
    if (starts_character(text[at]) && seen++ == index) break;
  }
  spend_on_bytes(at);
  return at;
}

std::string_view last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (!starts_character(text[start])) --start;
  return text.substr(start);
}

size_t find_text(std::string_view text, std::string_view part, size_t from) {
  if (part.empty()) return from;
  const auto* found =
      static_cast<const char*>(memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  const size_t at = found != nullptr ? static_cast<size_t>(found - text.data()) : std::string_view::npos;
  spend_on_bytes(4 * (std::min(at, text.size()) - from + part.size()));
  return at;
}

bool is_space(char32_t c) {
  if (c < 0x80) return (c >= '\t' && c <= '\r') || (c >= 0x1C && c <= ' ');
  return c == 0x85 || (category(c) >= UTF8PROC_CATEGORY_ZS && category(c) <= UTF8PROC_CATEGORY_ZP);
}

bool is_letter(char32_t c) { return category(c) >= UTF8PROC_CATEGORY_LU && category(c) <= UTF8PROC_CATEGORY_LO; }

bool is_digit(char32_t c) { return category(c) == UTF8PROC_CATEGORY_ND; }

bool is_lower(char32_t c) { return category(c) == UTF8PROC_CATEGORY_LL; }

bool is_upper(char32_t c) { return category(c) == UTF8PROC_CATEGORY_LU; }

bool is_printable(char32_t c) {
  return c == ' ' || (category(c) >= UTF8PROC_CATEGORY_LU && category(c) <= UTF8PROC_CATEGORY_SO);
}

std::string_view trim_start(std::string_view text) {
  while (!text.empty() && is_space(decode_utf8(text).code_point)) {
    spend(1);
    text.remove_prefix(decode_utf8(text).size);
  }
  return text;
}

std::string_view trim_end(std::string_view text) {
  while (!text.empty() && is_space(decode_utf8(last_character(text)).code_point)) {
    spend(1);
    text.remove_suffix(last_character(text).size());
  }
  return text;
}

std::string change_case(std::string_view text, Case style) {
  spend(text.size());
  std::string out;
  std::string_view rest = text;
  bool after_cased = false;
  for_each_character(text, [&](char32_t c, std::string_view bytes) {
    const bool first = out.empty();
    rest.remove_prefix(bytes.size());
    if (style == Case::upper || (style == Case::capitalized && first) || (style == Case::title && !after_cased)) {
      append_capital(out, c, style != Case::upper);
    } else {
      append_lower(out, c, after_cased && (rest.empty() || !is_cased(decode_utf8(rest).code_point)));
    }
    after_cased = is_cased(c);
  });
  return out;
}

std::string replace_text(std::string_view text, std::string_view old, std::string_view replacement, int64_t most) {
  Buffer out;
  size_t copied = 0;
  size_t at = find_text(text, old);
  for (int64_t done = 0; at != std::string_view::npos && done != most; ++done) {
    out += text.substr(copied, at - copied);
    out += replacement;
    copied = at + old.size();
    if (copied == text.size()) break;
    // An empty pattern matches between characters.
    at = old.empty() ? at + decode_utf8(text.substr(at)).size : find_text(text, old, copied);
  }
  out += text.substr(copied);
  return out.take();
}

std::string escape_html(std::string_view text) {
  Buffer out;
  for_each_character(text, [&](char32_t c, std::string_view bytes) {
    switch (c) {
      case '&': out += "&amp;"; break;
      case '<': out += "&lt;"; break;
      case '>': out += "&gt;"; break;
      case '"': out += "&#34;"; break;
      case '\'': out += "&#39;"; break;
      default: out += bytes;
    }
  });
  return out.take();
}

std::string pad(std::string_view text, int64_t width, char align, std::string_view fill) {
  const size_t length = count_characters(text);
  const size_t missing = std::cmp_greater(width, length) ? static_cast<size_t>(width) - length : 0;
  size_t before = align == '>' ? missing : 0;
  if (align == '^') before = missing / 2;
  Buffer out;
  out.repeat(fill, before);
  out += text;
  out.repeat(fill, missing - before);
  return out.take();
}

}  // namespace impasto::jinja
