#pragma once

#include <array>
#include <span>
#include <vector>

#include "decode/speculation_odds.hpp"
#include "impasto/types.hpp"

namespace impasto {

/// Drafts with no model: finds where the text so far last ended alike, and copies what came next. It scores each of its
/// guesses against the token that was written, whether or not the model checked it, and so learns its odds for free.
class PromptLookup {
 public:
  /// `longest` is the most tokens that it will see.
  PromptLookup(std::span<const Token> prompt, int longest);

  /// Takes in the tokens that the history has gained.
  void follow(std::span<const Token> history);

  /// For each of the next `count` tokens, the chance that it is right if those before it are. Empty with no match.
  std::span<const double> chances(int count);
  /// There must be a match.
  void copy(int count, std::vector<Token>& drafts) const;

 private:
  /// Each place of the text, chained to the last earlier one whose `length` preceding tokens hash alike.
  struct Index {
    int length;
    std::vector<int> heads;
    std::vector<int> earlier;
  };

  struct Match {
    int next = 0;      // where the guess stands
    int strength = 0;  // about how many tokens before it agree; 0 is no match
  };

  void append(Token token);
  void search();
  void consider(int next, int bonus);
  Odds& odds_at(int strength);

  std::vector<Token> text_;
  std::array<Index, 3> indices_{{{6}, {2}, {1}}};
  Match match_;
  Match broken_;  // the last long match, as it failed
  int since_broken_ = 0;
  std::vector<Odds> odds_;
  std::vector<double> chances_;
};

}  // namespace impasto
