#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "impasto/options.hpp"
#include "impasto/processor.hpp"

// Constraints apart from any model, for checking texts and for steering a sampling loop of one's own. To constrain
// Impasto's own generation, set json_schema, regex, choice or grammar in GenerationOptions.

namespace impasto {

/// A compiled JSON schema, regular expression, choice or grammar. Copies share it, and threads may share a copy.
class Constraint {
 public:
  static Constraint json_schema(std::string schema, bool any_key_order = false);
  static Constraint regex(std::string pattern);
  static Constraint choice(std::vector<std::string> texts);
  /// In llama.cpp's GBNF.
  static Constraint grammar(std::string rules);
  /// The one that the options hold.
  explicit Constraint(const GenerationOptions& options);

  /// What is not enforced although it was written: only a `format` that the standard does not define.
  const std::vector<std::string>& warnings() const;
  /// Whether `text`, as a whole, is something that a model could write under it.
  bool accepts(std::string_view text) const;

 private:
  friend class Index;
  struct State;
  std::shared_ptr<State> state_;
};

/// What each token spells. Copies share it, and threads may share a copy.
class Vocabulary {
 public:
  /// Token i spells the bytes `spellings[i]`; an empty one is never allowed. An end token must spell nothing, and may
  /// lie past the list.
  Vocabulary(std::span<const std::string> spellings, std::vector<Token> end_tokens);
  /// A tokenizer's, in which special tokens spell nothing.
  Vocabulary(const Processor& processor, std::vector<Token> end_tokens);

  /// The highest id plus one.
  int size() const;

 private:
  friend class Index;
  friend class Guide;
  struct State;
  std::shared_ptr<const State> state_;
};

/// A constraint over a vocabulary. It is built as guides explore it. Copies share it, and threads may share a copy.
class Index {
 public:
  /// Refuses a constraint that the vocabulary cannot spell.
  Index(const Constraint& constraint, const Vocabulary& vocabulary);

 private:
  friend class Guide;
  struct State;
  std::shared_ptr<State> state_;
};

/// One sequence's way through an index. A copy goes on by itself.
/// An end token is allowed exactly where the text is complete; after it, nothing else is.
class Guide {
 public:
  explicit Guide(Index index, int max_rollback = 32);

  /// The tokens that may come next, by rising id.
  std::vector<Token> get_tokens() const;
  /// Refuses a token that may not come next, and then stays where it was.
  void advance(Token token);
  /// Takes back the last `count` tokens; at most max_rollback of them are remembered.
  void rollback_state(int count);
  /// Whether these could come next, one after another.
  bool accepts_tokens(std::span<const Token> tokens) const;
  /// Whether the text is complete, although it may be able to go on.
  bool is_finished() const;
  void reset();

  /// Sets bit t % 32 of word t / 32 for each token t that may come next, and clears all others.
  void write_mask(std::span<uint32_t> words) const;

 private:
  struct Place {
    int32_t state;
    bool has_ended;
  };

  bool step(Place& place, Token token) const;

  Index index_;
  size_t max_rollback_;
  Place place_{};
  std::deque<Place> history_;
};

}  // namespace impasto
