#pragma once

#include <bitset>
#include <functional>
#include <string_view>
#include <vector>

#include "impasto/types.hpp"
#include "text/bpe/piece.hpp"
#include "text/bpe/tokenizer_file.hpp"

namespace impasto::bpe {

/// Finds added tokens in text: the leftmost first, and there the longest.
class AddedTokenFinder {
 public:
  AddedTokenFinder() = default;
  /// Seeks each token's `content`, which must not be empty.
  explicit AddedTokenFinder(std::vector<AddedToken> tokens);

  /// Reports the added tokens and the pieces between them, in order.
  void split(Piece piece, const std::function<void(Token)>& on_token, const OnPiece& on_piece) const;

 private:
  const AddedToken* longest_prefix_of(std::string_view text) const;
  int longest_prefix_from(int index, std::string_view text) const;

  std::vector<AddedToken> tokens_;  ///< Sorted by content.
  std::vector<int> prefixes_;       ///< For each token, the longest other one that it starts with.
  std::bitset<256> first_bytes_;
};

}  // namespace impasto::bpe
