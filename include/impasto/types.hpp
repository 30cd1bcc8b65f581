#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

namespace impasto {

/// An index into a model's vocabulary.
using Token = int32_t;

enum class MediaKind : uint8_t { image, video, audio };

/// How far one long task, such as a download, has come. `done == total` is reported once, at its end.
struct Progress {
  std::string_view task;
  uint64_t done = 0;
  uint64_t total = 0;
};

using ProgressCallback = std::function<void(const Progress&)>;

/// Takes one line that the user should see but that is no error, such as the reason for a fall back.
using NoticeCallback = std::function<void(std::string_view)>;

/// May change the logits of the token that follows `tokens`, the prompt and the reply so far. It gets them after
/// guidance, bias and penalties, and before the constraint, the filters and the temperature.
using LogitsProcessor = std::function<void(std::span<const Token> tokens, std::span<float> logits)>;

/// Whether a token of the reply ends it. Like a stop token, that one counts but adds no text.
using StoppingCriterion = std::function<bool(Token)>;

}  // namespace impasto
