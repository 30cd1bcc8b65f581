#include "decode/reply.hpp"

#include <algorithm>

namespace impasto {

Reply::Reply(const Task& task, std::vector<Token> stop_tokens, int max_tokens, ReplyListener& listener)
    : task_(&task), stop_tokens_(std::move(stop_tokens)), max_tokens_(max_tokens), listener_(&listener) {
  if (task.constraint != nullptr) gate_.emplace(task, stop_tokens_, max_tokens);
}

bool Reply::is_stop(Token token) const { return std::ranges::find(stop_tokens_, token) != stop_tokens_.end(); }

bool Reply::add(Token token, const RowSummary& source, std::span<const float> logits) {
  const bool stops = is_stop(token) || (task_->stopping_criterion && task_->stopping_criterion(token));
  tokens_.push_back(token);
  return listener_->on_token(token, stops, source, logits) || stops;
}

void Reply::emit_from(const RowSummary& source, Token token, std::span<const float> logits) {
  if (finished()) return;
  if (gate_ && !gate_->pass(token)) {
    ++counts.repairs;
    finish(FinishReason::length);
  } else if (gate_ && gate_->has_stopped() && !is_stop(token)) {
    ++counts.repairs;
    finish(FinishReason::stop);
  } else {
    if (add(token, source, logits)) finish(FinishReason::stop);
    if (remaining() <= 0) finish(FinishReason::length);
  }
}

void Reply::finish(FinishReason reason) {
  if (finished()) return;
  finish_reason_ = reason;
  if (!gate_ || reason != FinishReason::length) return;
  const std::vector<Token> closing = gate_->closing();
  if (!closing.empty()) counts.repairs = std::max(counts.repairs, 1);
  for (const Token token : closing) add(token, RowSummary::certain(token), {});
}

RowSummary Reply::next_from(const Answers& answers, int query, const Sampling& sampling) {
  const RowSummary& free = answers.summaries[query];
  if (!gate_) return free;
  // The same noise picks the same token among fewer, so a legal draw is the masked one already. But filters and
  // reported probabilities must see only the legal tokens.
  const bool is_filtered = sampling.draw_temperature > 0 && sampling.filters != Filters{};
  if (!is_filtered && !task_->options.top_logprobs && !gate_->find_conflict({&free.draw.token, 1})) return free;
  const RowSummary masked = gate_->repair({}, answers, query);
  if (masked.draw.token != free.draw.token) ++counts.repairs;
  return masked;
}

bool Reply::wants_draft(int step, bool is_last) const {
  return task_->options.diffusion_show_unmasking &&
         (step <= 1 || is_last || step % task_->options.diffusion_unmasking_interval == 0);
}

void Reply::show_draft(std::span<const DraftPosition> positions, int step, int total_steps) {
  listener_->on_draft(positions, step, total_steps);
}

}  // namespace impasto
