#pragma once

#include <span>
#include <vector>

#include "decode/decoder.hpp"

namespace impasto {

inline constexpr int kMostDrafts = 63;

/// What the autoregressive decoder and whatever drafts for it tell each other. Drafts are only guesses: the decoder
/// samples each position as a single step would, and goes on to the next for as long as the draft was right.
struct DraftExchange {
  // Written by Decoder::plan, and valid until the step is absorbed.
  std::span<const Token> history;  ///< The prompt and the reply.
  int settled = 0;                 ///< The rows of the positions before this one were made from the right tokens.
  Sampling sampling;               ///< Of the next token. A drafter that draws alike is right more often.
  int room = 0;                    ///< The most drafts that the step can check.

  /// What may follow the history. Plan the step again after setting them; absorbing it clears them.
  std::vector<Token> drafts;

  // Written by Decoder::absorb.
  int steps = 0;
  int checked = 0;  ///< Of the last step's drafts. Those that a constraint rules out are not.
  int accepted = 0;
};

}  // namespace impasto
