#pragma once

#include <deque>
#include <span>
#include <vector>

#include "cache/sequence_cache.hpp"
#include "engine/speculation/draft_scope.hpp"

namespace impasto {

/// A drafter's keys and values for one reply. Its entries stand for rising positions of the text, but there may be
/// gaps: where the model took its own from a cache, or the drafter was at rest, or memory was short.
class DraftMemory {
 public:
  DraftMemory(std::deque<PagePool>& pools, DraftScope scope, int most_entries)
      : cache_(pools), scope_(std::move(scope)), most_entries_(most_entries) {}

  const SequenceCache& cache() const { return cache_; }
  const DraftScope& scope() const { return scope_; }
  int most_entries() const { return most_entries_; }
  int length() const { return cache_.length(); }
  /// The position after the last entry's.
  int end() const { return positions_.empty() ? 0 : positions_.back() + 1; }
  bool has_text() const { return !text_.empty(); }
  /// The first one for that position or a later one.
  int entry_of(int position) const;
  Token token_of(int entry) const { return text_[positions_[entry]]; }

  /// Takes the text as it now is, and forgets the entries of guesses that were wrong.
  void follow(std::span<const Token> history);
  /// Lets the text go on with a guess.
  void guess(Token token) { text_.push_back(token); }

  /// Adds entries for the positions [first, end), which a pass must then store.
  void add(int first, int end);
  void forget_from(int position);
  void release_old_pages() { cache_.release_old_pages(); }

  /// How many of another's entries, all for positions before `end`, hold for this text too. An entry may depend on
  /// `lookahead` tokens after its own.
  int count_shared(const DraftMemory& other, int end, int lookahead) const;
  void share(const DraftMemory& other, int entries);

 private:
  SequenceCache cache_;  // which is given the positions for tokens
  DraftScope scope_;
  int most_entries_;
  std::vector<int> positions_;
  std::vector<Token> text_;
  size_t settled_ = 0;  // the tokens of the text that are no guesses
};

}  // namespace impasto
