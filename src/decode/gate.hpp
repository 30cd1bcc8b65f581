#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "decode/decoder.hpp"
#include "decode/task.hpp"
#include "grammar/matcher.hpp"

namespace impasto {

/// Holds a reply to its constraint: an optional span of free reasoning, then a document, then a stop token.
///
/// Validity rests on pass() alone, through which every token goes: it admits a token only if the document can still be
/// closed in the tokens that are left. All else here lets a decoder mend its guesses before they come that far.
class Gate {
 public:
  /// Refuses a budget that no document fits. The task, which must have a constraint, must outlive it.
  Gate(const Task& task, std::vector<Token> stop_tokens, int max_tokens);

  /// Takes the next token of the reply, unless it is illegal or leaves no room to close the document.
  bool pass(Token token);
  bool has_stopped() const { return place_.phase == Phase::stopped; }
  /// The fewest tokens that complete the reply and then `ahead`. Those for the reply alone fit what is left.
  std::vector<Token> closing(std::span<const Token> ahead = {});
  /// The only text that can follow, less its last token.
  std::vector<Token> forced();

  /// The index of the first token of `guess`, the reply's next ones, that the constraint forbids.
  /// What follows a stop token, or the end of the budget, does not count.
  std::optional<int> find_conflict(std::span<const Token> guess);

  /// The tokens that may follow the reply and then `ahead`, which must have no conflict. Valid until the next call.
  std::span<const uint32_t> mask(std::span<const Token> ahead = {});

  /// Draws the row of a query again, from the tokens that may follow the reply and then `ahead`.
  RowSummary repair(std::span<const Token> ahead, const Answers& answers, int query);

 private:
  enum class Phase : uint8_t {
    opening,  // reasoning may still begin
    reasoning,
    document,
    stopped,
  };

  struct Place {
    Phase phase;
    grammar::State state;
  };

  bool is_stop(Token token) const;
  std::optional<Place> step(Place place, Token token);
  Place walk(std::span<const Token> ahead);
  std::optional<std::vector<Token>> closing_of(Place place);
  bool can_close(Place place, int tokens_left);

  const Task* task_;
  grammar::Matcher* matcher_;
  std::vector<Token> stop_tokens_;
  int left_;
  Place place_;
  std::vector<uint32_t> mask_;
};

}  // namespace impasto
