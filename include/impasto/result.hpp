#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "impasto/types.hpp"

namespace impasto {

enum class FinishReason : uint8_t {
  stop,       ///< A stop token or string, or the end of a reply template.
  length,     ///< max_tokens, the model's context or a step limit.
  cancelled,  ///< Generation::cancel.
};

std::string_view name_of(FinishReason reason);

/// A run of canvas positions in a draft.
struct DraftPiece {
  std::string text;  ///< Empty for a hidden position.
  bool is_hidden = false;
  float confidence = 0;
};

/// A look at a canvas that is still being denoised. It never joins the text.
struct Draft {
  std::vector<DraftPiece> pieces;
  std::string text;  ///< The pieces on one line, with "[Mask]" for each hidden position.
  int step = 0;
  int total_steps = 0;  ///< 0 when there is no limit.
};

/// Rates divide by the time since the prompt was read.
struct DiffusionStatistics {
  int canvas_index = 0;  ///< From 1.
  int canvas_tokens = 0;
  int denoising_steps = 0;
  int64_t work_tokens = 0;  ///< Canvas positions times steps.
  double canvas_tps = 0;
  double work_tps = 0;
  double tokens_per_forward = 0;
};

struct RollingStatistics {
  int jump_count = 0;
  double average_commit_len = 0;
  std::string stop_reason;
  double prefill_seconds = 0;
  double first_denoise_seconds = 0;
  double generate_seconds = 0;
  double heavy_denoise_per_second = 0;
  double steady_heavy_denoise_per_second = 0;
};

struct ConstraintStatistics {
  int repairs = 0;  ///< How often the constraint overruled the model. With none, the reply is the unconstrained one.
  int extra_steps = 0;  ///< Denoising steps that began again on what a repair had thrown away.
};

/// A round is a step of the model that checks drafts. It writes those that it accepts, and one token more.
struct SpeculationStatistics {
  int rounds = 0;
  int drafted = 0;
  int accepted = 0;
  int plain_steps = 0;  ///< Without drafts: there were none, or they were losing time.
};

struct MediaStatistics {
  int encoded = 0;  ///< Pictures, videos and sounds that went through a tower.
  int reused = 0;   ///< Those that a cache spared it.
};

/// Stands for the logarithm of a probability that float32 cannot tell from 0.
inline constexpr float kLeastLogprob = -9999;

struct Logprob {
  Token token = 0;
  float logprob = 0;
};

/// How likely a token was in the step that settled it. One that the model had no say in has a logprob of 0.
struct TokenLogprobs {
  Token token = 0;
  float logprob = 0;
  std::vector<Logprob> top;  ///< Likeliest first. Fewer than were asked for, where fewer were possible.
};

/// One event of a stream: a token, a draft, the end of a block, or the end of the reply. Counts are totals so far.
struct GenerationResult {
  std::string text;              ///< What this event adds. Always whole UTF-8 characters.
  std::vector<Token> token_ids;  ///< What this event adds. A stop token is included, in the last event.
  std::optional<Token> token;    ///< The latest one.
  std::vector<float> logprobs;   ///< Over the vocabulary, for that token, if GenerationOptions::logprobs is set.
  std::vector<TokenLogprobs> token_logprobs;  ///< One for each of token_ids, if GenerationOptions::top_logprobs is set.
  uint64_t seed = 0;                          ///< The request's, or the one that was chosen for it.

  int prompt_tokens = 0;
  int cached_tokens = 0;
  int generation_tokens = 0;
  int total_tokens = 0;
  double prompt_tps = 0;
  double generation_tps = 0;
  double peak_memory = 0;                     ///< In GB, on the model's device.
  std::optional<FinishReason> finish_reason;  ///< On the last event alone.

  std::optional<Draft> draft;
  bool block_complete = false;
  std::optional<DiffusionStatistics> diffusion;
  std::optional<RollingStatistics> rolling;
  std::optional<ConstraintStatistics> constraint;
  std::optional<SpeculationStatistics> speculation;
  std::optional<MediaStatistics> media;

  /// Takes in the next event, so that this is the result of the whole stream so far.
  void append(GenerationResult next);

  /// One line of JSON with mlx-vlm's field names.
  std::string to_json() const;
};

}  // namespace impasto
