#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/sampling.hpp"
#include "decode/reply.hpp"
#include "decode/task.hpp"

namespace impasto {

/// What a diffusion decoder may write at each offset of the reply: a template's own token, or any that is not banned.
class ReplyForm {
 public:
  /// `banned` is banned everywhere. In a template's holes so are the stop tokens, which would cut off its rest.
  ReplyForm(const Task& task, const Reply& reply, std::optional<Token> banned = {});

  std::optional<Token> fixed_at(int offset) const;
  std::span<const Adjustment> adjustments_at(int offset) const;

 private:
  std::span<const Token> template_;
  std::vector<Adjustment> anywhere_;
  std::vector<Adjustment> in_holes_;
  std::vector<Adjustment> in_spaced_holes_;
};

}  // namespace impasto
