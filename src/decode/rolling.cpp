#include "decode/rolling.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "decode/commit_policy.hpp"
#include "decode/noise_canvas.hpp"
#include "decode/reply_form.hpp"
#include "decode/rolling_variants.hpp"

namespace impasto {
namespace {

/// A temperature of 0 would make every row certain, so it only turns the draw into the argmax.
Sampling read_sampling(const Task& task, const RollingVariant& variant) {
  constexpr float kLeastTemperature = 1e-6F;  // keeps the logits finite
  const float temperature = task.options.temperature.value_or(variant.draws ? variant.temperature : 0);
  if (temperature == 0) return {.temperature = variant.temperature, .draw_temperature = 0, .seed = task.seed};
  return {.temperature = std::max(temperature, kLeastTemperature), .draw_temperature = 1, .seed = task.seed};
}

class RollingDecoder : public Decoder {
 public:
  RollingDecoder(const Task& task, Reply& reply)
      : task_(&task),
        reply_(&reply),
        variant_(RollingVariant::of(task)),
        policy_(task.model->config),
        form_(task, reply, variant_.mask),
        sampling_(read_sampling(task, variant_)),
        watchdog_steps_(int64_t{reply.remaining()} * policy_.max_ponder_steps()),
        canvas_{.start = variant_.context.start_of(task.prompt_size())},
        unencoded_(task.prompt.begin(), task.prompt.begin() + canvas_.start) {
    if (task.commit_tokens > variant_.canvas_length) {
      fail(ErrorKind::invalid_argument, "commit-tokens must be at most the canvas's {} positions, not {}",
           variant_.canvas_length, task.commit_tokens);
    }
  }

  void plan(std::vector<Span>& spans) override {
    if (!unencoded_.empty()) {
      spans.push_back({.start = canvas_.start - static_cast<int>(unencoded_.size()),
                       .tokens = unencoded_,
                       .blocks = variant_.context});
    }
    if (canvas_.size() > 0) spans.push_back(canvas_span());
  }

  void absorb(const Answers& answers) override {
    unencoded_.clear();
    if (canvas_.size() == 0) {
      reply_->counts.canvases = 1;
    } else {
      read(answers.summaries);
      variant_.revise(canvas_, steps());
      choose_commit();
      const bool is_repaired = reply_->gate() != nullptr && repair(*reply_->gate(), answers);
      commit(chosen_);
      check_step_limits();
      if (reply_->finished()) return;
      if (is_repaired) {
        ++reply_->counts.extra_steps;
        canvas_.truncate(front());
      }
      slide();
    }
    fill();
    show_draft();
  }

  int lookahead() const override { return variant_.canvas_length; }

 private:
  int steps() const { return reply_->counts.steps; }
  int offset_of(int cell) const { return canvas_.start + cell - task_->prompt_size(); }
  /// The first cell that is in neither the prompt nor the reply. Those before it wait for the rest of their block.
  int front() const { return reply_->size() - offset_of(0); }

  Span canvas_span() {
    tokens_.clear();
    carry_.clear();
    queries_.clear();
    features_.clear();
    const bool carries_state = !variant_.mask;
    sampling_.step = steps();
    for (int i = 0; i < canvas_.size(); ++i) {
      const RollingCanvas::Cell& cell = canvas_.cells[i];
      tokens_.push_back(cell.token);
      if (carries_state) carry_.push_back(cell.carry);
      sampling_.adjustments = form_.adjustments_at(offset_of(i));
      if (carries_state || !cell.is_pinned) queries_.push_back({i, sampling_});
    }
    if (variant_.reads_features) canvas_.describe(clocks_, features_);
    return {.start = canvas_.start,
            .tokens = tokens_,
            .blocks = Blocks::bidirectional(canvas_.start),
            .keep = false,
            .queries = queries_,
            .carry = carry_,
            .features = features_};
  }

  void read(std::span<const RowSummary> summaries) {
    ++reply_->counts.steps;
    reply_->counts.work_tokens += canvas_.size();
    canvas_.before = canvas_.now;
    for (size_t index = 0; index < queries_.size(); ++index) {
      const int i = queries_[index].row;
      RollingCanvas::Cell& cell = canvas_.cells[i];
      if (!cell.is_pinned) cell.source = canvas_.now[i] = summaries[index];
      cell.has_changed = canvas_.now[i].draw.token != cell.token;
      ++cell.age;
    }
  }

  void choose_commit() {
    const std::span<const RowSummary> rows = std::span(canvas_.now).subspan(front());
    Verdict verdict = policy_.decide(rows, std::span(canvas_.before).subspan(front()), clocks_,
                                     {reply_->remaining(), reply_->stop_tokens()});
    if (task_->commit_tokens > 0) verdict = {.length = std::min(task_->commit_tokens, static_cast<int>(rows.size()))};
    clocks_ = verdict.clocks;
    if (verdict.is_jump) jump();

    chosen_.clear();
    for (const RowSummary& row : rows.first(verdict.length))
      chosen_.push_back(verdict.is_jump ? row.argmax.token : row.draw.token);
  }

  /// If the commit or the token just after it is illegal, ends the commit there with the best legal token.
  /// Returns whether it did: the rest of the canvas then followed a mistake.
  bool repair(Gate& gate, const Answers& answers) {
    const auto length = static_cast<int>(chosen_.size());
    if (front() + length < canvas_.size()) chosen_.push_back(canvas_.now[front() + length].draw.token);
    const std::optional<int> conflict = gate.find_conflict(chosen_);
    chosen_.resize(conflict.value_or(length));
    if (!conflict) return false;

    ++reply_->counts.repairs;
    clocks_ = {};
    // A token that an earlier step revealed has no row in this one. The next step asks about it again.
    if (const auto query = std::ranges::find(queries_, front() + *conflict, &Query::row); query != queries_.end()) {
      RowSummary& source = canvas_.cells[query->row].source;
      source = gate.repair(chosen_, answers, static_cast<int>(query - queries_.begin()));
      chosen_.push_back(source.draw.token);
    }
    return true;
  }

  void jump() {
    ++reply_->counts.jumps;
    for (int i = 0; i < canvas_.size(); ++i) {
      if (canvas_.cells[i].is_guess) canvas_.cells[i].token = canvas_.now[i].argmax.token;
    }
  }

  void commit(std::span<const Token> tokens) {
    if (!tokens.empty()) ++reply_->counts.commits;
    for (const Token token : tokens) {
      canvas_.pin(front(), token);
      emit(token);
      if (reply_->finished()) return;
    }
  }

  void emit(Token token) {
    reply_->emit_from(canvas_.cells[front()].source, token);
    if (reply_->finished()) reply_->counts.stop_reason = reason_for_ending_at(token);
  }

  std::string_view reason_for_ending_at(Token token) const {
    if (reply_->finish_reason() == FinishReason::length) return "max_new_tokens";
    if (!reply_->is_stop(token)) return "stop_string";
    return token == variant_.turn_end ? "turn_end" : "eos";
  }

  void check_step_limits() {
    if (reply_->finished()) return;
    if (steps() == task_->options.max_denoising_steps) {
      finish(FinishReason::length, "max_denoising_steps");
    } else if (steps() >= watchdog_steps_) {
      finish(FinishReason::length, "episode_watchdog");
    }
  }

  void finish(FinishReason reason, std::string_view stop_reason) {
    reply_->finish(reason);
    reply_->counts.stop_reason = stop_reason;
  }

  /// What leaves the canvas is encoded in the same pass as its next step.
  void slide() {
    const int count = variant_.context.start_of(canvas_.start + front()) - canvas_.start;
    for (int i = 0; i < count; ++i) unencoded_.push_back(canvas_.cells[i].token);
    canvas_.shift(count);
  }

  void fill() {
    for (int i = canvas_.size(); i < variant_.canvas_length; ++i) {
      const int position = canvas_.end();
      canvas_.append(variant_.mask ? *variant_.mask : noise_token(*task_, position, steps()), task_->model->vocabulary);
      ++reply_->counts.canvas_tokens;
      if (const auto fixed = offset_of(i) < 0 ? task_->prompt[position] : form_.fixed_at(offset_of(i))) {
        canvas_.pin(i, *fixed);
        canvas_.cells[i].carry.token = *fixed;
        canvas_.cells[i].source = canvas_.now[i];
      }
    }
  }

  void show_draft() {
    if (!reply_->wants_draft(steps(), false)) return;
    draft_.clear();
    for (int i = front(); i < canvas_.size(); ++i)
      draft_.push_back({canvas_.cells[i].token, canvas_.now[i].draw.probability, canvas_.cells[i].is_guess});
    reply_->show_draft(draft_, steps(), task_->options.max_denoising_steps.value_or(0));
  }

  const Task* task_;
  Reply* reply_;
  RollingVariant variant_;
  CommitPolicy policy_;
  ReplyForm form_;
  Sampling sampling_;
  int64_t watchdog_steps_;

  RollingCanvas canvas_;          // empty until the prompt is read
  std::vector<Token> unencoded_;  // the text just before the canvas that the cache still lacks
  Clocks clocks_;

  // Kept so that a step allocates nothing.
  std::vector<Token> tokens_;
  std::vector<Carry> carry_;
  std::vector<Query> queries_;
  std::vector<float> features_;
  std::vector<Token> chosen_;
  std::vector<DraftPosition> draft_;
};

}  // namespace

std::unique_ptr<Decoder> make_rolling_decoder(const Task& task, Reply& reply) {
  return std::make_unique<RollingDecoder>(task, reply);
}

}  // namespace impasto
