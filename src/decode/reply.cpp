#include "decode/reply.hpp"

#include <algorithm>

namespace impasto {

Reply::Reply(std::vector<Token> stop_tokens, int max_tokens, ReplyListener& listener)
    : stop_tokens_(std::move(stop_tokens)), max_tokens_(max_tokens), listener_(&listener) {}

bool Reply::is_stop(Token token) const { return std::ranges::find(stop_tokens_, token) != stop_tokens_.end(); }

void Reply::emit(Token token, std::span<const float> logits) {
  if (finished()) return;
  tokens_.push_back(token);
  const bool has_stop_string = listener_->on_token(token, is_stop(token), logits);
  if (has_stop_string || is_stop(token)) finish(FinishReason::stop);
  if (remaining() <= 0) finish(FinishReason::length);
}

void Reply::finish(FinishReason reason) {
  if (!finished()) finish_reason_ = reason;
}

void Reply::show_draft(std::span<const DraftPosition> positions, int step, int total_steps) {
  listener_->on_draft(positions, step, total_steps);
}

}  // namespace impasto
