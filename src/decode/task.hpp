#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/config.hpp"
#include "decode/decoder.hpp"
#include "impasto/options.hpp"

namespace impasto {

namespace grammar {
class Matcher;
}
struct DraftExchange;

/// What a decoder may know of a checkpoint.
struct ModelFacts {
  std::string model_type;
  int vocabulary = 0;
  int context = 0;
  Config config;
  Config generation_config;  ///< Empty if the checkpoint has none.
  std::optional<Token> mask_token;
  std::string
      name;  ///< Of its repository or folder. Nothing else tells apart some checkpoints that are decoded differently.
};

/// The token sequences that open and close a model's reasoning, and the line break that precedes a forced close.
struct ThinkingMarkers {
  std::vector<Token> start;
  std::vector<Token> end;
  std::vector<Token> line_break;
  std::vector<Token> turn_ends;  ///< Any one of them: a marker before it is in an earlier turn, such as the user's.
};

/// Stands for a position of a reply template that the model fills.
inline constexpr Token kHole = -1;
/// One that it fills with a token that starts with a space.
inline constexpr Token kSpacedHole = -2;

/// A request with all its text turned into tokens, and its options checked against the table. It outlives its decoder.
struct Task {
  const ModelFacts* model = nullptr;
  std::vector<Token> prompt;  ///< Not empty.
  GenerationOptions options;
  uint64_t seed = 0;
  ThinkingMarkers thinking;  ///< With a thinking budget; or with a constraint, which needs each to be one token.
  std::vector<Token> reply_template;  ///< Ends with a stop token, if the model has one.
  std::vector<Token> not_in_holes;    ///< The tokens that are no text.
  std::vector<Token> not_in_spaced_holes;
  grammar::Matcher* constraint = nullptr;
  int commit_tokens = 0;  ///< For benchmarks: what every rolling step commits.
  /// For the autoregressive decoder, in place of what the options say. It fills in the seed and the adjustments.
  std::optional<Sampling> sampling;
  std::vector<LogitsProcessor> logits_processors;
  StoppingCriterion stopping_criterion;
  DraftExchange* drafts = nullptr;  ///< For the autoregressive decoder, if something drafts for it.

  int prompt_size() const { return static_cast<int>(prompt.size()); }
};

}  // namespace impasto
