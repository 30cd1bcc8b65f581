#pragma once

#include <cstdint>
#include <vector>

#include "grammar/automaton/syntax.hpp"

// Terms match characters, but tokens are bytes and may end inside a UTF-8 sequence or a JSON escape. A terminal's
// `position` and `detail` hold the part of a character read so far; both are 0 between characters.

namespace impasto::grammar {

/// A byte from `first` to `last` turns a terminal into `next`, which is a default Frame once the terminal is over.
struct Move {
  uint8_t first;
  uint8_t last;
  Frame next;
};

/// Disjoint, in no order. A move may lead to a terminal that cannot be finished.
std::vector<Move> moves_of(Terms& terms, const Frame& terminal);

/// The fewest bytes that finish a terminal, or kNever.
Cost cost_of(Terms& terms, const Frame& terminal);

}  // namespace impasto::grammar
