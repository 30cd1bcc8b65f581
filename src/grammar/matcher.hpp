#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/grammar.hpp"
#include "grammar/vocabulary.hpp"
#include "impasto/types.hpp"

namespace impasto::grammar {

/// A place in a constraint, valid for the life of its Matcher. States are interned: forking and rolling back are
/// copying an int, and equal configurations get the same number. Every state but kDead can be completed.
using State = int32_t;
inline constexpr State kDead = -1;

class Automaton;
class Masks;

/// Runs a Grammar, building its automaton as it goes. One thread at a time may use it; requests with the same
/// constraint should share one, so that its memos warm up.
///
/// Every call takes kDead, from which nothing is allowed. Calls that deal in tokens need a vocabulary. A call throws
/// an Error rather than exceed the limits on work and memory, which only pathological constraints reach.
class Matcher {
 public:
  explicit Matcher(const Grammar& grammar, std::shared_ptr<const Vocabulary> vocabulary = nullptr);
  Matcher(Matcher&&) noexcept;
  Matcher& operator=(Matcher&&) noexcept;
  ~Matcher();

  State start() const;
  State step_bytes(State state, std::string_view bytes);

  /// kDead for a token with no spelling, or outside the vocabulary.
  State step(State state, Token token);

  /// Whether the output may end here. It may be able to go on, too.
  bool is_accepting(State state) const;

  /// Sets bit `t % 32` of word `t / 32` for each token t that may come next, and clears all others. `words` must hold
  /// at least the vocabulary's mask_words().
  void fill_mask(State state, std::span<uint32_t> words);

  /// The bytes that every completion starts with, up to 4,096 of them.
  std::string forced_bytes(State state);

  /// forced_bytes() in tokens, less the last one, which may merge with what follows.
  std::vector<Token> forced(State state);

  /// At least closing(state).size(), in constant time: the bytes of a shortest completion. The largest int for kDead.
  int closing_bound(State state) const;

  /// A shortest completion; nullopt for kDead, or if it would pass a megabyte.
  std::optional<std::string> closing_bytes(State state);

  /// A shortest completion in few tokens, with no stop id; nullopt if this vocabulary cannot spell one.
  std::optional<std::vector<Token>> closing(State state);

  /// Grows with the states visited, so that a cache can drop a matcher that has become large.
  size_t bytes_held() const;

 private:
  const Vocabulary& vocabulary() const;

  std::shared_ptr<const Vocabulary> vocabulary_;
  std::unique_ptr<Automaton> automaton_;
  std::unique_ptr<Masks> masks_;
};

}  // namespace impasto::grammar
