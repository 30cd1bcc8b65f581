#include "text/jinja/literals.hpp"

#include <charconv>
#include <limits>
#include <sstream>

#include "text/jinja/strings.hpp"

namespace impasto::jinja {
namespace {

struct Numeral {
  bool negative;
  std::string digits;  ///< In lower case and without underscores. Empty if the text cannot be a number.
};

Numeral read_numeral(std::string_view text) {
  text = trim_end(trim_start(text));
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  if (text.find_first_of("+-_") == 0 || text.ends_with('_') || find_text(text, "__") != std::string_view::npos)
    return {};
  return {negative, replace_text(change_case(text, Case::lower), "_", "")};
}

int64_t base_of_prefix(std::string_view digits) {
  if (digits.starts_with("0x")) return 16;
  if (digits.starts_with("0o")) return 8;
  return digits.starts_with("0b") ? 2 : 10;
}

/// Takes from `fewest` to `most` digits that give a character's number.
char32_t take_code_point(std::string_view& text, int base, size_t fewest, size_t most) {
  const std::string_view digits = text.substr(0, most);
  uint32_t c = 0;
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), c, base).ptr;
  const auto count = static_cast<size_t>(end - digits.data());
  if (count < fewest || c > 0x10FFFF || (c >= 0xD800 && c <= 0xDFFF)) {
    refuse("the digits {} after a backslash name no character", quote(digits));
  }
  text.remove_prefix(count);
  return c;
}

/// `text` is what follows a backslash.
void take_escape(std::string_view& text, std::string& out) {
  constexpr std::string_view kLetters = "\\'\"abfnrtv";
  constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
  const char letter = text[0];
  if (const size_t simple = kLetters.find(letter); simple != std::string_view::npos) {
    out += kMeanings[simple];
    text.remove_prefix(1);
  } else if (const size_t size = std::string_view("xuU").find(letter); size != std::string_view::npos) {
    text.remove_prefix(1);
    append_utf8(out, take_code_point(text, 16, 2U << size, 2U << size));
  } else if (letter >= '0' && letter <= '7') {
    append_utf8(out, take_code_point(text, 8, 1, 3));
  } else if (letter == '\n') {
    text.remove_prefix(1);
  } else if (letter == 'N') {
    refuse_unsupported("the escape \\N");
  } else {
    out += '\\';
  }
}

}  // namespace

std::optional<int64_t> parse_integer(std::string_view text, int64_t base) {
  const Numeral numeral = read_numeral(text);
  std::string_view digits = numeral.digits;
  if (base == 0) base = base_of_prefix(digits);
  if (base != 10 && base == base_of_prefix(digits)) digits.remove_prefix(2);
  if (base < 2 || base > 36 || digits.empty() || digits.starts_with('-')) return std::nullopt;
  int64_t number = 0;
  const auto [end, error] =
      std::from_chars(digits.data(), digits.data() + digits.size(), number, static_cast<int>(base));
  if (end != digits.data() + digits.size()) return std::nullopt;
  if (error != std::errc()) refuse_unsupported("an integer beyond 64 bits");
  return numeral.negative ? -number : number;
}

std::optional<double> parse_float(std::string_view text) {
  const auto [negative, digits] = read_numeral(text);
  double number = std::numeric_limits<double>::infinity();
  if (digits == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (digits != "inf" && digits != "infinity") {
    if (digits.find_first_not_of("0123456789.e+-") != std::string::npos) return std::nullopt;
    spend(32);
    // Unlike strtod this ignores the process's locale, and unlike from_chars every standard library has it.
    std::istringstream stream(digits);
    stream.imbue(std::locale::classic());
    if (!(stream >> number) || !stream.eof()) return std::nullopt;
  }
  return negative ? -number : number;
}

std::string unescape(std::string_view text) {
  std::string out;
  for (size_t at = text.find('\\'); at != std::string_view::npos; at = text.find('\\')) {
    out += text.substr(0, at);
    text.remove_prefix(at + 1);
    take_escape(text, out);
  }
  return out.append(text);
}

}  // namespace impasto::jinja
