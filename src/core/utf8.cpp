#include "core/utf8.hpp"

#include "core/error.hpp"

namespace impasto {

Utf8Char decode_utf8(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {Utf8Status::valid, lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Utf8Status::invalid, 0xFFFD, 1};

  const size_t size = 2 + static_cast<size_t>(lead >= 0xE0) + static_cast<size_t>(lead >= 0xF0);
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  uint8_t low = 0x80;
  uint8_t high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xF4) high = 0x8F;

  char32_t code_point = lead & (0x7FU >> size);
  for (size_t i = 1; i < size; ++i) {
    if (i == text.size()) return {Utf8Status::incomplete, 0xFFFD, i};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < low || byte > high) return {Utf8Status::invalid, 0xFFFD, i};
    code_point = code_point << 6 | (byte & 0x3FU);
    low = 0x80;
    high = 0xBF;
  }
  return {Utf8Status::valid, code_point, size};
}

void append_utf8(std::string& text, char32_t code_point) {
  if (code_point < 0x80) {
    text += static_cast<char>(code_point);
    return;
  }
  const int continuations = 1 + static_cast<int>(code_point >= 0x800) + static_cast<int>(code_point >= 0x10000);
  text += static_cast<char>((0xFF80U >> continuations) | (code_point >> (6 * continuations)));
  for (int i = continuations - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code_point >> (6 * i)) & 0x3F));
}

void require_utf8(std::string_view text, std::string_view what) {
  for (size_t at = 0; at < text.size();) {
    const Utf8Char next = decode_utf8(text.substr(at));
    if (next.status != Utf8Status::valid) {
      fail(ErrorKind::invalid_argument, "{} is not valid UTF-8 (byte 0x{:02x} at offset {}); save it as UTF-8", what,
           static_cast<uint8_t>(text[at]), at);
    }
    at += next.size;
  }
}

std::string_view without_bom(std::string_view text) { return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text; }

}  // namespace impasto
