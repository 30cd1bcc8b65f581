#include "decode/autoregressive.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "core/bitmask.hpp"
#include "core/error.hpp"
#include "decode/penalties.hpp"
#include "decode/speculation.hpp"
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
    if (task.drafts != nullptr) reply.counts.speculation.emplace();
  }

  void plan(std::vector<Span>& spans) override {
    sampling_.adjustments = penalties_.adjustments(history_);
    choose_guesses();
    input_.assign(history_.begin() + cached_, history_.end());
    int row = static_cast<int>(input_.size()) - 1;
    input_.insert(input_.end(), guesses_.begin(), guesses_.end());

    queries_.clear();
    if (reply_->remaining() > 0) queries_.push_back({row, sampling_});
    for (const std::span<const Adjustment> adjustments : penalties_.adjustments_after(guesses_)) {
      queries_.push_back({++row, sampling_});
      queries_.back().sampling.adjustments = adjustments;
    }
    spans.push_back({.start = cached_, .tokens = input_, .queries = queries_, .wants_logits = wants_logits()});
  }

  void absorb(const Answers& answers) override {
    if (queries_.empty()) reply_->finish(FinishReason::length);
    int used = 0;
    while (!reply_->finished()) {
      cached_ = static_cast<int>(history_.size());
      const Sampling& sampling = queries_[used].sampling;
      const RowSummary chosen = reply_->next_from(wants_logits() ? process(answers, used) : answers, used, sampling);
      write(chosen, reported_logits());
      const bool was_guessed = used < std::ssize(guesses_) && chosen.draw.token == guesses_[used];
      ++used;
      if (enforce_thinking_budget() || !was_guessed) break;
    }
    if (task_->drafts != nullptr && used > 0) report(*task_->drafts, used - 1);
  }

  bool redraws() const override { return !task_->logits_processors.empty(); }

 private:
  bool wants_logits() const { return task_->options.logprobs || redraws(); }

  /// The guesses are the drafts, or else the text that the constraint leaves no choice about. The model still picks how
  /// to cut that into tokens, so the reply is always the one that single steps would give.
  void choose_guesses() {
    constexpr int kMostForced = 32;
    const int room = std::clamp(reply_->remaining() - 1, 0, kMostDrafts);
    guesses_.clear();
    if (DraftExchange* exchange = task_->drafts) {
      exchange->history = history_;
      exchange->settled = std::max(cached_, task_->prompt_size());
      exchange->sampling = sampling_;
      exchange->room = room;
      guesses_.assign(exchange->drafts.begin(),
                      exchange->drafts.begin() + std::min<int>(room, exchange->drafts.size()));
    }
    Gate* gate = reply_->gate();
    if (gate == nullptr) return;
    if (const std::optional<int> conflict = gate->find_conflict(guesses_)) guesses_.resize(*conflict);
    std::vector<Token> forced = gate->forced();
    forced.resize(std::min({static_cast<int>(forced.size()), kMostForced, room}));
    if (forced.size() > guesses_.size()) guesses_ = std::move(forced);
  }

  /// Returns whether it wrote any token.
  bool enforce_thinking_budget() {
    if (!thinking_) return false;
    const std::span<const Token> closing = thinking_->observe(reply_->tokens());
    for (const Token forced : closing) write(RowSummary::certain(forced), {});
    return !closing.empty();
  }

  void report(DraftExchange& exchange, int right_guesses) {
    exchange.checked = static_cast<int>(std::ranges::mismatch(guesses_, exchange.drafts).in1 - guesses_.begin());
    exchange.accepted = std::min(exchange.checked, right_guesses);
    exchange.drafts.clear();
    if (exchange.steps++ == 0) return;  // the prompt's

    SpeculationStatistics& statistics = *reply_->counts.speculation;
    ++(exchange.checked > 0 ? statistics.rounds : statistics.plain_steps);
    statistics.drafted += exchange.checked;
    statistics.accepted += exchange.accepted;
  }

  /// The answers, with that to one query after the caller's processors.
  Answers process(const Answers& answers, int query) {
    const size_t vocabulary = answers.logits.size() / queries_.size();
    const std::span<const float> row = answers.logits.subspan(query * vocabulary, vocabulary);
    logits_.assign(row.begin(), row.end());
    if (task_->logits_processors.empty()) return answers;
    for (const LogitsProcessor& processor : task_->logits_processors) processor(history_, logits_);
    processed_.resize(queries_.size());
    processed_[query] = answers.redrawer->replace(query, logits_);
    if (std::isnan(processed_[query].entropy)) {
      fail(ErrorKind::invalid_argument,
           "logits_processors left a NaN, an infinity or no possible token; keep at least one logit finite");
    }
    return {processed_, answers.logits, answers.redrawer};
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
  std::vector<Token> guesses_;
  std::vector<Token> input_;
  std::vector<Query> queries_;
  std::vector<float> logits_;
  std::vector<RowSummary> processed_;
};

}  // namespace

std::unique_ptr<Decoder> make_autoregressive_decoder(const Task& task, Reply& reply) {
  return std::make_unique<AutoregressiveDecoder>(task, reply);
}

}  // namespace impasto
