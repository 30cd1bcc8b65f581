#pragma once

#include <span>
#include <vector>

#include "engine/lane.hpp"

namespace impasto {

/// The rows [first, end) of a span that are in a pass.
struct Piece {
  /// In the order in which they stand in a batch. With canvases first, their rows stay where they are however many
  /// tokens a step commits.
  enum class Kind : uint8_t { canvas, plain, twin };

  Kind kind;
  Lane* lane;
  SequenceCache* cache;
  const Span* span;
  int first;
  int end;
  bool is_guided = false;  ///< The rows that its queries are about have their twins in the same pass.
  int first_row = 0;       ///< In the batch.
  int first_draw = 0;

  int first_position() const { return span->start + first; }
  int end_position() const { return span->start + end; }
  /// A twin has no media.
  Pattern pattern() const;
  std::span<const Query> queries() const;
};

/// Cuts as much of a lane's step as one pass can run into pieces, and gives them their pages. It skips what the caches
/// already hold. Returns the number of rows, which exceeds `room` only where a span cannot be cut.
int take_pieces(Lane& lane, int room, std::vector<Piece>& pieces);

/// Undoes that, for all the pieces of a pass that did not run.
void put_back(std::span<const Piece> pieces);

}  // namespace impasto
