#include "grammar/cursor.hpp"

#include <algorithm>
#include <charconv>

#include "core/error.hpp"
#include "core/utf8.hpp"
#include "grammar/automaton/char_set.hpp"

namespace impasto::grammar {

std::string_view Cursor::take_bytes(size_t count) {
  const std::string_view taken = rest().substr(0, count);
  offset_ += taken.size();
  return taken;
}

bool Cursor::take(std::string_view prefix) {
  if (!sees(prefix)) return false;
  offset_ += prefix.size();
  return true;
}

std::string_view Cursor::take_while(std::string_view bytes) { return take_bytes(rest().find_first_not_of(bytes)); }

std::string_view Cursor::take_until(std::string_view bytes) { return take_bytes(rest().find_first_of(bytes)); }

char32_t Cursor::take_char() {
  if (at_end()) refuse("the text ends too early");
  const Utf8Char c = decode_utf8(rest());
  offset_ += c.size;
  return c.code_point;
}

char32_t Cursor::take_hex(size_t digits) {
  const char* first = text_.data() + offset_;
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(first, first + std::min(digits, rest().size()), value, 16);
  if (error != std::errc() || static_cast<size_t>(end - first) != digits || value > kLastChar) {
    refuse(fmt::format("expected {} hexadecimal digits that name a character", digits));
  }
  offset_ += digits;
  return value;
}

std::optional<int32_t> Cursor::take_count() {
  constexpr int32_t kMostCount = 1'000'000'000;
  const size_t start = offset_;
  const std::string_view digits = take_while(kDigits);
  if (digits.empty()) return std::nullopt;
  int32_t count = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), count).ec != std::errc() || count > kMostCount) {
    refuse_at(start, fmt::format("a count may be at most {}", kMostCount));
  }
  return count;
}

void Cursor::refuse_at(size_t offset, std::string_view problem) const {
  const std::string_view before = text_.substr(0, offset);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const auto column = std::ranges::count_if(line, [](char byte) { return (byte & 0xC0) != 0x80; });
  fail(ErrorKind::invalid_argument, "{}, line {}, column {}: {}", what_, std::ranges::count(before, '\n') + 1,
       column + 1, problem);
}

}  // namespace impasto::grammar
