#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "grammar/automaton/terms.hpp"
#include "grammar/cursor.hpp"

namespace impasto::grammar {

/// A node in the graph of a grammar's rules. Its parts are indices of other nodes.
struct Expression {
  enum class Kind : uint8_t { regular, pair, choice, repeat };

  Kind kind = Kind::regular;
  Term term = kNothing;
  std::vector<int32_t> parts;
  int32_t least = 0;
  int32_t most = 0;
};

struct Rules {
  struct Definition {
    std::string_view name;
    int32_t expression;
    size_t offset;
  };

  Cursor source;
  Terms terms{Spelling::utf8};
  std::vector<Expression> expressions;
  std::vector<Definition> definitions;
  int32_t root = 0;
};

/// `text` must be valid UTF-8, and outlive the result.
Rules parse_gbnf(std::string_view text);

}  // namespace impasto::grammar
