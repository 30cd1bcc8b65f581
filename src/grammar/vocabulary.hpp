#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/automaton/char_set.hpp"
#include "impasto/types.hpp"

namespace impasto::grammar {

/// A model's tokens, arranged for computing masks. It is immutable, so threads may share it.
class Vocabulary {
 public:
  struct TrieNode {
    uint32_t first_child = 0;
    uint32_t children : 24 = 0;
    uint32_t byte : 8 = 0;
    Token token = -1;  ///< Tokens with the same spelling are siblings.
  };

  /// The tokens made only of an alphabet's characters. Where a constraint admits any run of those, as a JSON string
  /// does, the whole slice is allowed at once and its trie is not walked.
  struct Slice {
    CharSet alphabet;  ///< Empty for the last slice, which takes all remaining tokens.
    int longest = 0;   ///< In characters.
    std::vector<uint32_t> mask;
    std::vector<TrieNode> trie;  ///< The root comes first.
  };

  /// Token i spells tokens[i], which is copied. A token with an empty spelling (special, stop, mask, padding) is never
  /// allowed.
  explicit Vocabulary(std::span<const std::string_view> tokens);

  int size() const { return static_cast<int>(offsets_.size()) - 1; }
  int mask_words() const { return (size() + 31) / 32; }

  /// Empty for an id outside the vocabulary.
  std::string_view bytes(Token token) const;

  /// The fewest tokens that spell `text`, if any do.
  std::optional<std::vector<Token>> spell(std::string_view text) const;

  /// The last alphabet holds all the others, and one more slice follows it.
  std::span<const Slice> slices() const { return slices_; }

  /// The mask of the tokens that belong to an alphabet and have at most `length` characters, up to a slice's longest.
  std::span<const uint32_t> no_longer_than(int length) const { return by_length_[length]; }

 private:
  void grow_trie(std::vector<TrieNode>& trie, size_t node, std::span<const Token> sorted, size_t depth) const;

  std::string spellings_;
  std::vector<size_t> offsets_;
  std::vector<Slice> slices_;
  std::vector<std::vector<uint32_t>> by_length_;
};

}  // namespace impasto::grammar
