#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.hpp"

namespace impasto::jinja {

enum class TokenKind : uint8_t { text, name, string, number, symbol, end };

struct Token {
  TokenKind kind;
  int line;
  std::string_view text;  ///< As written. The ends of tags are the symbols {{ }} {% %}, without their + or -.
  Value value;            ///< Of a string or a number.
};

/// Drops a BOM and one last line break, and makes every line break a line feed.
std::string normalize_source(std::string_view source);

/// Splits normalized source, applying whitespace control with trim_blocks and lstrip_blocks on. The tokens point into
/// `source`, and the last is an `end`. After an error, `line` is its place.
std::vector<Token> tokenize(std::string_view source, int& line);

}  // namespace impasto::jinja
