#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/utf8.hpp"
#include "text/jinja/limits.hpp"

// Python's rules for text, on valid UTF-8.
namespace impasto::jinja {

/// Calls `visit(code_point, bytes)` for each character.
template <typename Visit>
void for_each_character(std::string_view text, Visit visit) {
  spend(text.size() / 2);
  while (!text.empty()) {
    const Utf8Char next = decode_utf8(text);
    visit(next.code_point, text.substr(0, next.size));
    text.remove_prefix(next.size);
  }
}

size_t count_characters(std::string_view text);

/// The offset of character number `index`, or the size of a text that has fewer.
size_t character_offset(std::string_view text, size_t index);

std::string_view last_character(std::string_view text);

/// Like string_view::find, but in linear time.
size_t find_text(std::string_view text, std::string_view part, size_t from = 0);

bool is_space(char32_t c);
bool is_letter(char32_t c);
bool is_digit(char32_t c);
bool is_lower(char32_t c);
bool is_upper(char32_t c);
bool is_printable(char32_t c);

std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

enum class Case : uint8_t { lower, upper, capitalized, title };
std::string change_case(std::string_view text, Case style);

/// Replaces the first `most` occurrences, or all if it is negative.
std::string replace_text(std::string_view text, std::string_view old, std::string_view replacement, int64_t most = -1);

std::string escape_html(std::string_view text);

/// Fills up to `width` characters. `align` is where the text goes: '<', '>' or '^'.
std::string pad(std::string_view text, int64_t width, char align, std::string_view fill = " ");

}  // namespace impasto::jinja
