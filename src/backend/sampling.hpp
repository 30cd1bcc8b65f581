#pragma once

#include <cstdint>
#include <limits>

#include "core/random.hpp"
#include "impasto/types.hpp"

// The one sampler. For a row of logits x:
//   1. x = soft_cap * tanh(x / soft_cap), if there is a cap. With a partner row u, which is capped alike,
//      x = u + guidance * (x - u).
//   2. Each adjustment changes its token's x, and x = -infinity for each token that is not drawable or that the row's
//      bitmask forbids.
//   3. z = x / temperature and p = softmax(z). Every statistic of the summary describes this p.
//   4. The filters drop tokens. They compare values, so tokens that tie stay or go together, and the best always stays.
//   5. The draw is the remaining token t with the greatest z[t] / draw_temperature - ln(-ln(u)), where
//      u = to_unit(random_word(key, noise_offset + t)). With a draw_temperature of 0 it is the argmax, and no filter is
//      applied.
// A token is a column of the row. Where that is a part of the vocabulary, the caller translates the ids.
// The lower id wins every tie. A row that holds a NaN or nothing finite gives valid ids and a NaN entropy.

namespace impasto {

inline constexpr int kMostTopTokens = 20;

/// x += bias; then x = x < 0 ? x * repetition : x / repetition; then x -= penalty. A bias of -infinity bans the token.
struct Adjustment {
  Token token = 0;
  float bias = 0;
  float repetition = 1;
  float penalty = 0;
};

struct Filters {
  int top_k = 0;                    ///< Keeps a token if fewer than this many are likelier. 0 is off.
  float top_p = 1;                  ///< Keeps a token if the likelier ones sum to less than this. 1 is off.
  float min_p = 0;                  ///< Keeps a token at least this share as likely as the best.
  bool top_p_within_top_k = false;  ///< top_p is then a share of what top_k kept, and not of the whole.

  bool operator==(const Filters&) const = default;
};

/// The tokens [first, end). The default is all of them.
struct TokenRange {
  Token first = 0;
  Token end = std::numeric_limits<Token>::max();

  constexpr bool contains(Token token) const { return token >= first && token < end; }
  bool operator==(const TokenRange&) const = default;
};

/// How one row is sampled.
struct Draw {
  float temperature = 1;  ///< Positive.
  float draw_temperature = 0;
  Filters filters;
  RandomKey key;
  int first_adjustment = 0;  ///< A run of Program::adjustments, by rising token and with no token twice.
  int adjustment_count = 0;
  int top_count = 0;  ///< How many of the likeliest tokens to report; at most kMostTopTokens and the vocabulary.
  int partner = -1;   ///< A row of SummarizeOp::unconditional, or negative for no guidance.
  float guidance = 1;
  TokenRange drawable;
};

struct TokenProbability {
  Token token = 0;
  float probability = 0;
};

struct RowSummary {
  /// What a position stands for once its token is settled.
  static RowSummary certain(Token token) { return {.argmax = {token, 1}, .draw = {token, 1}}; }

  TokenProbability argmax;
  TokenProbability draw;
  float entropy = 0;    ///< In nats.
  float kept_mass = 1;  ///< The sum of p over the tokens that the filters kept.
  /// Likeliest first. A plain array, because kernels write it.
  TokenProbability top[kMostTopTokens];  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace impasto
