#pragma once

#include <span>
#include <vector>

#include "decode/task.hpp"

namespace impasto {

bool leaves_reasoning_open(std::span<const Token> prompt, const ThinkingMarkers& markers);

/// Closes a model's reasoning once it has spent its tokens. The count carries over to later blocks of the same reply.
class ThinkingBudget {
 public:
  /// Reasoning is under way from the start if the prompt leaves a block open.
  ThinkingBudget(int budget, const ThinkingMarkers& markers, std::span<const Token> prompt);

  /// Takes the reply after each token that the model drew, and returns the tokens that must follow it, if any.
  std::span<const Token> observe(std::span<const Token> reply);

 private:
  int left_;
  const ThinkingMarkers* markers_;
  std::vector<Token> closing_;
  bool is_thinking_;
};

}  // namespace impasto
