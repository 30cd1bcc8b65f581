#include "text/bpe/unicode.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

#include <utf8proc.h>

#include "core/utf8.hpp"

namespace impasto::bpe {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

bool in_categories(char32_t c, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(c));
  return category >= first && category <= last;
}

bool is_enclosed_letter(char32_t c) {
  return (c >= 0x24B6 && c <= 0x24E9) || (c >= 0x1F130 && c <= 0x1F149) || (c >= 0x1F150 && c <= 0x1F169) ||
         (c >= 0x1F170 && c <= 0x1F189);
}

bool is_ascii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }

size_t last_character_size(std::string_view text) {
  size_t size = 1;
  while ((static_cast<uint8_t>(text[text.size() - size]) & 0xC0) == 0x80) ++size;
  return size;
}

int combining_class(utf8proc_int32_t c) { return utf8proc_get_property(c)->combining_class; }

/// By combining class; marks of one class keep their order.
void order_marks(std::span<utf8proc_int32_t> marks) {
  std::vector<std::tuple<int, size_t, utf8proc_int32_t>> keyed;
  for (const utf8proc_int32_t mark : marks) keyed.emplace_back(combining_class(mark), keyed.size(), mark);
  std::ranges::sort(keyed);
  std::ranges::transform(keyed, marks.begin(), [](const auto& entry) { return std::get<2>(entry); });
}

// utf8proc_decompose orders marks in quadratic time, so a long run of them would stall it.
void decompose(std::string_view text, bool compatibility, CodePoints& points) {
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  std::array<utf8proc_int32_t, 18> parts{};  // Unicode's longest decomposition, U+FDFA's.
  points.clear();
  while (!text.empty()) {
    const Utf8Char next = decode_utf8(text);
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(next.code_point), parts.data(),
                                               parts.size(), options, nullptr);
    points.insert(points.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(next.size);
  }
  const auto is_starter = [](utf8proc_int32_t c) { return combining_class(c) == 0; };
  for (auto end = points.begin(); end != points.end();) {
    const auto marks = std::find_if_not(end, points.end(), is_starter);
    end = std::find_if(marks, points.end(), is_starter);
    if (end - marks > 1) order_marks({marks, end});
  }
}

void compose(CodePoints& points) {
  // Some versions of utf8proc let a Hangul syllable swallow this vowel, so it always starts a call.
  constexpr utf8proc_int32_t kOYae = 0x11A7;
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  CodePoints composed;
  for (auto begin = points.begin(); begin != points.end();) {
    const auto end = std::find(begin + 1, points.end(), kOYae);
    composed.insert(composed.end(), begin, begin + utf8proc_normalize_utf32(&*begin, end - begin, kOptions));
    begin = end;
  }
  points.swap(composed);
}

}  // namespace

bool is_whitespace(char32_t c) {
  return (c >= '\t' && c <= '\r') || c == 0x85 || in_categories(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_numeric(char32_t c) { return in_categories(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }

bool is_punctuation(char32_t c) {
  return in_categories(c, UTF8PROC_CATEGORY_PC, c < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
}

bool is_word(char32_t c) {
  const bool is_joiner = c == 0x200C || c == 0x200D;
  return in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         in_categories(c, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PC) || is_joiner || is_enclosed_letter(c);
}

char32_t last_character(std::string_view text) {
  return decode_utf8(text.substr(text.size() - last_character_size(text))).code_point;
}

std::string_view without_leading_whitespace(std::string_view text) {
  while (!text.empty() && is_whitespace(decode_utf8(text).code_point)) text.remove_prefix(decode_utf8(text).size);
  return text;
}

std::string_view without_trailing_whitespace(std::string_view text) {
  while (!text.empty() && is_whitespace(last_character(text))) text.remove_suffix(last_character_size(text));
  return text;
}

std::string to_lowercase(std::string_view text) {
  constexpr char32_t kDottedCapitalI = 0x130;  // The one letter whose lower case is two characters.
  constexpr char32_t kDotAbove = 0x307;
  std::string lower;
  while (!text.empty()) {
    const Utf8Char next = decode_utf8(text);
    append_utf8(lower, utf8proc_tolower(static_cast<utf8proc_int32_t>(next.code_point)));
    if (next.code_point == kDottedCapitalI) append_utf8(lower, kDotAbove);
    text.remove_prefix(next.size);
  }
  return lower;
}

std::string to_normal_form(std::string_view text, NormalForm form) {
  std::string normal;
  normal.reserve(text.size());
  CodePoints points;
  while (!text.empty()) {
    // ASCII is in every form already, but its last letter may take the marks that follow.
    const size_t ascii = std::ranges::find_if_not(text, is_ascii) - text.begin();
    const size_t begin = ascii == 0 ? 0 : ascii - 1;
    const size_t end = std::find_if(text.begin() + ascii, text.end(), is_ascii) - text.begin();
    normal += text.substr(0, begin);
    decompose(text.substr(begin, end - begin), form.compatibility, points);
    if (form.composed) compose(points);
    for (const utf8proc_int32_t c : points) append_utf8(normal, c);
    text.remove_prefix(end);
  }
  return normal;
}

}  // namespace impasto::bpe
