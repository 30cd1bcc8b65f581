#include <cmath>

#include <fmt/format.h>

#include "core/error.hpp"
#include "decode/penalties.hpp"
#include "music/script.hpp"

namespace impasto::music {
namespace {

/// Each step draws one token. What the script forces after it rides along in the next step's span.
class ScriptDecoder : public Decoder {
 public:
  ScriptDecoder(const Tokens& tokens, Script& script, const Task& task, Reply& reply)
      : tokens_(&tokens),
        script_(&script),
        task_(&task),
        reply_(&reply),
        history_(task.prompt),
        penalties_(task.options),
        part_(script.parts.begin()) {
    add_forced_tokens();
  }

  bool redraws() const override { return true; }

  void plan(std::vector<Span>& spans) override {
    input_.assign(history_.begin() + cached_, history_.end());
    query_.row = static_cast<int>(input_.size()) - 1;
    if (!is_over()) {
      query_.sampling = part_->sampling;
      query_.sampling.seed = task_->seed;
      if (!part_->stretch->wants_likeliest()) query_.sampling.adjustments = penalties_.adjustments(history_);
    }
    spans.push_back({.start = cached_, .tokens = input_, .queries = {&query_, 1}});
  }

  void absorb(const Answers& answers) override {
    cached_ = static_cast<int>(history_.size());
    if (!is_over()) {
      draw(answers);
      add_forced_tokens();
    }
    for (size_t at = task_->prompt.size() + reply_->size(); at < history_.size(); ++at) reply_->emit(history_[at]);
    if (is_over()) reply_->emit(tokens_->codes().turn_end);
    if (free_tokens_ >= script_->most_free_tokens) reply_->finish(FinishReason::length);
  }

 private:
  bool is_over() const { return part_ == script_->parts.end(); }

  void draw(const Answers& answers) {
    Stretch& stretch = *part_->stretch;
    const RowSummary& free = answers.summaries.front();
    require_sound(free);
    stretch.consider(free.argmax.token);
    if (stretch.is_over()) {
      note(free.argmax.token, "is the model's favorite, so the value ends");
      return;
    }

    const RowSummary ruled = stretch.allowed().empty() ? free : answers.redrawer->redraw(0, stretch.allowed());
    require_sound(ruled);
    const Token token = (stretch.wants_likeliest() ? ruled.argmax : ruled.draw).token;
    stretch.take(token);
    history_.push_back(token);
    if (stretch.most_tokens() == 0) {
      ++free_tokens_;
    } else {
      note(token, ruled.argmax.token == free.argmax.token ? "is chosen" : "is chosen; the favorite is not allowed");
    }
  }

  void add_forced_tokens() {
    for (; !is_over(); ++part_) {
      if (part_->stretch->is_over()) continue;
      for (const Token token : part_->stretch->take_forced()) {
        history_.push_back(token);
        note(token, "is forced");
      }
      if (!part_->stretch->is_over()) return;
    }
  }

  static void require_sound(const RowSummary& summary) {
    if (!std::isnan(summary.entropy)) return;
    fail(ErrorKind::bad_checkpoint,
         "the planner's logits are not finite; float16 can overflow, so try --dtype bfloat16, or check the weights");
  }

  void note(Token token, std::string_view verdict) {
    if (!script_->is_traced) return;
    script_->trace.push_back(
        fmt::format("{}: token {} {} {}", part_->name, token, quote(tokens_->tokenizer().bytes(token)), verdict));
  }

  const Tokens* tokens_;
  Script* script_;
  const Task* task_;
  Reply* reply_;
  std::vector<Token> history_;
  Penalties penalties_;
  std::vector<Script::Part>::iterator part_;
  int cached_ = 0;
  int free_tokens_ = 0;
  std::vector<Token> input_;
  Query query_;
};

}  // namespace

std::unique_ptr<Decoder> make_script_decoder(const Tokens& tokens, Script& script, const Task& task, Reply& reply) {
  return std::make_unique<ScriptDecoder>(tokens, script, task, reply);
}

}  // namespace impasto::music
