#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <utility>

namespace impasto::bpe {

/// A stretch of valid UTF-8 on its way through the pipeline.
struct Piece {
  std::string_view text;
  bool starts_input = false;  ///< Metaspace may mark only the piece with which the caller's text began.

  Piece slice(size_t begin, size_t end) const { return {text.substr(begin, end - begin), starts_input && begin == 0}; }
};

/// The piece is never empty, and its text lasts only for the call.
using OnPiece = std::function<void(Piece)>;

/// Passes on what a piece becomes: other text, several pieces, or none.
using Step = std::function<void(Piece, const OnPiece&)>;

/// A step that feeds what `first` yields to `second`.
inline Step chain(Step first, Step second) {
  return [first = std::move(first), second = std::move(second)](Piece piece, const OnPiece& on_piece) {
    first(piece, [&](Piece between) { second(between, on_piece); });
  };
}

inline void pass_on(Piece piece, const OnPiece& on_piece) {
  if (!piece.text.empty()) on_piece(piece);
}

}  // namespace impasto::bpe
