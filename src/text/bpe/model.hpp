#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "impasto/types.hpp"
#include "text/bpe/tables.hpp"
#include "text/bpe/tokenizer_file.hpp"
#include "text/bpe/vocabulary.hpp"

namespace impasto::bpe {

/// Byte-pair encoding: a word starts as one token per character, and neighbours merge, the earliest rule first.
class Model {
 public:
  /// Memory that one thread reuses from word to word.
  class Scratch {
    friend class Model;

    /// A token of the word, in a linked list.
    struct Symbol {
      Token token;
      int previous;
      int next;
      int rank;  ///< Of its merge with the next symbol, if there is one.
    };

    std::vector<Symbol> symbols_;
    std::vector<uint64_t> queue_;  ///< A heap of rank << 32 | symbol.
  };

  explicit Model(const TokenizerFile& file);

  const Vocabulary& vocabulary() const { return vocabulary_; }

  /// Appends the tokens of `word`, in O(n log n) time.
  void encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const;

 private:
  struct Merge {
    Token left;
    Token right;
    Token merged;
  };

  void read_merges(const StringList& halves);
  int rank_of(Token left, Token right) const;
  void spell_out(std::string_view word, std::vector<Token>& tokens) const;
  bool spell_in_bytes(std::string_view character, std::vector<Token>& tokens) const;
  Token unknown_token() const;
  void merge(Scratch& scratch) const;

  Vocabulary vocabulary_;
  std::vector<Merge> merges_;  ///< By rank.
  HashIndex ranks_;
  std::vector<std::optional<Token>> short_characters_;  ///< By code point, for those of one or two bytes.
  std::array<std::optional<Token>, 256> byte_tokens_;   ///< Empty without byte fallback.
  std::optional<std::string> unknown_;
  bool fuse_unknown_ = false;
  bool ignore_merges_ = false;
};

}  // namespace impasto::bpe
