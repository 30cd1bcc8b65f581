#include "text/bpe/byte_level.hpp"

#include <array>
#include <cstdint>

#include "core/utf8.hpp"

namespace impasto::bpe {
namespace {

/// Latin-1's visible characters stand for themselves; the other bytes take U+0100 onward, in order.
constexpr auto kCharacterOfByte = [] {
  std::array<char32_t, 256> characters{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < characters.size(); ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = visible ? byte : spare++;
  }
  return characters;
}();

constexpr int kNoByte = -1;

constexpr auto kByteOfCharacter = [] {
  std::array<int, kCharacterOfByte[0xAD] + 1> bytes{};
  bytes.fill(kNoByte);
  for (int byte = 0; byte < 256; ++byte) bytes[kCharacterOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  std::string spelling;
  for (const uint8_t byte : bytes) append_utf8(spelling, kCharacterOfByte[byte]);
  return spelling;
}

std::string from_byte_alphabet(std::string_view spelling) {
  std::string bytes;
  for (size_t at = 0; at < spelling.size();) {
    const Utf8Char next = decode_utf8(spelling.substr(at));
    const int byte = next.code_point < kByteOfCharacter.size() ? kByteOfCharacter[next.code_point] : kNoByte;
    if (byte == kNoByte) return std::string(spelling);
    bytes += static_cast<char>(byte);
    at += next.size;
  }
  return bytes;
}

}  // namespace impasto::bpe
