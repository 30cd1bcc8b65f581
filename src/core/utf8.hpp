#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace impasto {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

enum class Utf8Status : uint8_t {
  valid,
  incomplete,  ///< The text ends inside a character that more bytes could complete.
  invalid,
};

struct Utf8Char {
  Utf8Status status;
  char32_t code_point;
  size_t size;  ///< At least 1. When not valid, the "maximal subpart" that Unicode replaces by one U+FFFD.
};

/// Reads the first character of `text`, which must not be empty.
Utf8Char decode_utf8(std::string_view text);

void append_utf8(std::string& text, char32_t code_point);

/// Refuses text that is not UTF-8, naming `what` it is and the offset of the first bad byte.
void require_utf8(std::string_view text, std::string_view what);

std::string_view without_bom(std::string_view text);

/// C0 and C1 controls, which a terminal may obey instead of showing.
constexpr bool is_control(char32_t c) { return c < 0x20 || (c >= 0x7F && c < 0xA0); }

}  // namespace impasto
