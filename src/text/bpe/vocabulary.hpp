#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "impasto/types.hpp"
#include "text/bpe/tables.hpp"

namespace impasto::bpe {

inline constexpr Token kGreatestToken = HashIndex::kMostEntries - 1;

/// Spellings by id, and ids by spelling.
class Vocabulary {
 public:
  /// `spellings[i]` has `ids[i]`, at most kGreatestToken. Ids may leave gaps; a repeated id or spelling is refused.
  Vocabulary(const StringList& spellings, std::span<const Token> ids);

  /// The highest id plus one.
  int size() const { return spellings_.size(); }
  /// Empty in a gap.
  std::string_view spelling(Token token) const { return spellings_[token]; }
  std::optional<Token> find(std::string_view spelling) const;

 private:
  StringList spellings_;
  HashIndex index_;
};

}  // namespace impasto::bpe
