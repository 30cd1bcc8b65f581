#include "decode/autoregressive.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "core/bitmask.hpp"
#include "core/error.hpp"
#include "decode/penalties.hpp"
#include "decode/thinking_budget.hpp"

namespace impasto {
namespace {

class AutoregressiveDecoder : public Decoder {
 public:
  AutoregressiveDecoder(const Task& task, Reply& reply)
      : task_(&task), reply_(&reply), history_(task.prompt), penalties_(task.options) {
    const GenerationOptions& options = task.options;
    sampling_ = task.sampling.value_or(Sampling{.draw_temperature = options.temperature.value_or(0),
                                                .filters = {options.top_k, options.top_p, options.min_p}});
    sampling_.seed = task.seed;
    if (options.thinking_budget) thinking_.emplace(*options.thinking_budget, task.thinking, task.prompt);
  }

  void plan(std::vector<Span>& spans) override {
    input_.assign(history_.begin() + cached_, history_.end());
    const int first_row = static_cast<int>(input_.size()) - 1;
    add_forced_tokens();
    sampling_.adjustments = penalties_.adjustments(history_);
    queries_.clear();
    for (int row = first_row; row < std::ssize(input_) && reply_->remaining() > 0; ++row)
      queries_.push_back({row, sampling_});
    spans.push_back({.start = cached_, .tokens = input_, .queries = queries_, .wants_logits = wants_logits()});
  }

  void absorb(const Answers& answers) override {
    if (queries_.empty()) reply_->finish(FinishReason::length);
    for (int query = 0; query < std::ssize(queries_) && !reply_->finished(); ++query) {
      if (query > 0 && history_.back() != input_[queries_[query].row]) break;
      cached_ = static_cast<int>(history_.size());
      const RowSummary chosen = reply_->next_from(wants_logits() ? process(answers) : answers, query, sampling_);
      write(chosen, reported_logits());
    }
    if (!thinking_) return;
    for (const Token forced : thinking_->observe(reply_->tokens())) write(RowSummary::certain(forced), {});
  }

  bool redraws() const override { return !task_->logits_processors.empty(); }

 private:
  bool wants_logits() const { return task_->options.logprobs || redraws(); }

  /// Text that the constraint leaves no choice about rides along as a draft. The model still picks how to cut it into
  /// tokens, so the reply is the one that single steps would give.
  void add_forced_tokens() {
    constexpr int kMostForced = 32;
    if (reply_->gate() == nullptr || penalties_.follow_history() || wants_logits()) return;
    const std::vector<Token> forced = reply_->gate()->forced();
    const int count = std::min({static_cast<int>(forced.size()), kMostForced, std::max(reply_->remaining() - 1, 0)});
    input_.insert(input_.end(), forced.begin(), forced.begin() + count);
  }

  /// The answer to the step's one query, after the caller's processors.
  Answers process(const Answers& answers) {
    logits_.assign(answers.logits.begin(), answers.logits.end());
    if (task_->logits_processors.empty()) return answers;
    for (const LogitsProcessor& processor : task_->logits_processors) processor(history_, logits_);
    processed_ = answers.redrawer->replace(0, logits_);
    if (std::isnan(processed_.entropy)) {
      fail(ErrorKind::invalid_argument,
           "logits_processors left a NaN, an infinity or no possible token; keep at least one logit finite");
    }
    return {{&processed_, 1}, logits_, answers.redrawer};
  }

  std::span<const float> reported_logits() {
    if (!task_->options.logprobs) return {};
    if (Gate* gate = reply_->gate()) {
      apply_bitmask(gate->mask(), logits_.data(), DType::f32, static_cast<int>(logits_.size()));
    }
    return logits_;
  }

  void write(const RowSummary& chosen, std::span<const float> logits) {
    history_.push_back(chosen.draw.token);
    reply_->emit_from(chosen, chosen.draw.token, logits);
  }

  const Task* task_;
  Reply* reply_;
  std::vector<Token> history_;
  int cached_ = 0;
  Penalties penalties_;
  std::optional<ThinkingBudget> thinking_;
  Sampling sampling_;
  std::vector<Token> input_;
  std::vector<Query> queries_;
  std::vector<float> logits_;
  RowSummary processed_;
};

}  // namespace

std::unique_ptr<Decoder> make_autoregressive_decoder(const Task& task, Reply& reply) {
  return std::make_unique<AutoregressiveDecoder>(task, reply);
}

}  // namespace impasto
