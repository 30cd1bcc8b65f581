#include "decode/autoregressive.hpp"

#include <optional>

#include "decode/penalties.hpp"
#include "decode/thinking_budget.hpp"

namespace impasto {
namespace {

class AutoregressiveDecoder : public Decoder {
 public:
  AutoregressiveDecoder(const Task& task, Reply& reply)
      : task_(&task), reply_(&reply), history_(task.prompt), penalties_(task.options) {
    const GenerationOptions& options = task.options;
    query_.sampling = {.draw_temperature = options.temperature.value_or(0),
                       .filters = {options.top_k, options.top_p, options.min_p},
                       .seed = task.seed};
    if (options.thinking_budget) thinking_.emplace(*options.thinking_budget, task.thinking, task.prompt);
  }

  void plan(std::vector<Span>& spans) override {
    Span span{
        .start = cached_, .tokens = std::span(history_).subspan(cached_), .wants_logits = task_->options.logprobs};
    if (reply_->remaining() > 0) {
      query_.row = span.size() - 1;
      query_.sampling.adjustments = penalties_.adjustments(history_);
      span.queries = {&query_, 1};
    }
    spans.push_back(span);
  }

  void absorb(const Answers& answers) override {
    cached_ = static_cast<int>(history_.size());
    if (answers.summaries.empty()) {
      reply_->finish(FinishReason::length);
      return;
    }
    write(answers.summaries.front().draw.token, answers.logits);
    if (!thinking_) return;
    for (const Token forced : thinking_->observe(reply_->tokens())) write(forced, {});
  }

 private:
  void write(Token token, std::span<const float> logits) {
    history_.push_back(token);
    reply_->emit(token, logits);
  }

  const Task* task_;
  Reply* reply_;
  std::vector<Token> history_;
  int cached_ = 0;
  Penalties penalties_;
  std::optional<ThinkingBudget> thinking_;
  Query query_;
};

}  // namespace

std::unique_ptr<Decoder> make_autoregressive_decoder(const Task& task, Reply& reply) {
  return std::make_unique<AutoregressiveDecoder>(task, reply);
}

}  // namespace impasto
