#pragma once

#include <cstdint>
#include <vector>

#include "grammar/automaton/terms.hpp"
#include "grammar/cursor.hpp"
#include "grammar/regex/regex.hpp"

namespace impasto::grammar {

/// A parsed pattern. Any part with no assertion in it is already a plain term.
struct Pattern {
  enum class Kind : uint8_t { plain, sequence, choice, repeat, start, end, boundary, no_boundary, ahead, not_ahead };

  Kind kind = Kind::plain;
  Term term = kEmptyText;
  std::vector<Pattern> parts;
  int32_t least = 0;
  int32_t most = 0;
};

struct ParsedRegex {
  Pattern pattern;
  CharSet word;  ///< The characters that a word boundary sets apart, if the pattern has one.
};

ParsedRegex parse_regex(Terms& terms, Cursor cursor, Dialect dialect);

}  // namespace impasto::grammar
