#pragma once

#include <vector>

#include "backend/sampling.hpp"
#include "decode/commit_policy.hpp"
#include "models/batch.hpp"

namespace impasto {

/// What a rolling decoder knows of the positions on its canvas. The three vectors have one entry for each.
struct RollingCanvas {
  struct Cell {
    Token token = 0;  ///< What the next pass reads here.
    Carry carry;
    bool is_guess = false;     ///< The token is the model's, and not noise or a mask.
    bool is_pinned = false;    ///< The token is final, and its row counts as certain.
    bool has_changed = false;  ///< The last draw was not the token that the pass read.
    int age = 0;               ///< In steps.
    RowSummary source;         ///< Its last row before it was pinned.
  };

  int size() const { return static_cast<int>(cells.size()); }
  int end() const { return start + size(); }

  /// Adds a position of which nothing is known.
  void append(Token blank, int vocabulary);
  void pin(int index, Token token);
  /// Drops the first `count` positions.
  void shift(int count);
  /// Drops all but the first `count`.
  void truncate(int count);

  /// Appends the 11 numbers per position that Modilify's latent module reads.
  void describe(Clocks clocks, std::vector<float>& features) const;

  int start = 0;  ///< The first cell's position in the sequence.
  std::vector<Cell> cells;
  std::vector<RowSummary> now;     ///< From the last pass.
  std::vector<RowSummary> before;  ///< From the one before it.
};

}  // namespace impasto
