#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Python's spellings of numbers and strings.
namespace impasto::jinja {

/// Python's int(text, base). Base 0 takes the base from a prefix such as "0x".
std::optional<int64_t> parse_integer(std::string_view text, int64_t base);

/// Python's float(text).
std::optional<double> parse_float(std::string_view text);

/// Resolves the backslashes in what stands between a string's quotes.
std::string unescape(std::string_view text);

}  // namespace impasto::jinja
