#include "decode/masked.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "decode/masked_reveal.hpp"
#include "decode/masked_speculation.hpp"
#include "decode/reply_form.hpp"
#include "models/nemotron_canvas.hpp"

namespace impasto {
namespace {

/// The fill loop of every family. They differ in what a step's rows attend to, and in their RevealRule.
class MaskedDecoder : public Decoder {
 public:
  MaskedDecoder(const Task& task, Reply& reply, const MaskedSettings& settings)
      : task_(&task),
        reply_(&reply),
        settings_(settings),
        form_(task, reply, settings.mask),
        rule_(settings_, reply.remaining()),
        limit_(task.prompt_size() + reply.remaining()),
        tokens_(task.prompt),
        slots_(task.prompt.size()),
        start_(settings.blocks.start_of(task.prompt_size())),
        end_(start_) {
    if (settings.is_bidirectional()) extend_to(limit_);
  }

  void plan(std::vector<Span>& spans) override {
    queries_.clear();
    if (settings_.is_bidirectional()) {
      plan_whole_sequence(spans);
    } else if (settings_.is_block_causal()) {
      plan_block_causal(spans);
    } else {
      plan_after_causal_context(spans);
    }
  }

  void absorb(const Answers& answers) override {
    cached_ = start_;
    if (is_open()) {
      take_step(answers);
    } else if (queries_.empty()) {
      open_block({});
    } else {
      open_block(reply_->next_from(answers, 0, queries_.front().sampling));
    }
    while (is_open() && is_settled()) {
      close_block();
      if (!reply_->finished() && settings_.loop != MaskedLoop::nemotron) open_block({});
    }
  }

  int lookahead() const override { return settings_.is_aligned() ? settings_.blocks.size : 0; }

 private:
  enum class State : uint8_t {
    pinned,  // of the prompt or the template, or otherwise final
    filled,  // editing may still replace it
    masked,
  };

  struct Slot {
    State state = State::pinned;
    float confidence = 1;
  };

  bool is_open() const { return end_ > start_; }
  int offset_of(int position) const { return position - task_->prompt_size(); }
  std::span<const Token> tokens(int start, int end) const { return std::span(tokens_).subspan(start, end - start); }
  RowSummary& source_of(int position) { return sources_[position - start_]; }
  int count(State state) const {
    return static_cast<int>(std::ranges::count(slots_.begin() + start_, slots_.begin() + end_, state, &Slot::state));
  }

  void plan_whole_sequence(std::vector<Span>& spans) {
    if (!is_open()) return;
    ask_about_block(settings_.loop == MaskedLoop::dream ? 1 : 0);  // Dream's row i predicts position i + 1
    spans.push_back({.tokens = tokens_, .blocks = Blocks::bidirectional(0), .keep = false, .queries = queries_});
  }

  /// A finished block is stored in the same pass as the first step of the next one.
  void plan_block_causal(std::vector<Span>& spans) {
    if (cached_ < start_)
      spans.push_back({.start = cached_, .tokens = tokens(cached_, start_), .blocks = settings_.blocks});
    if (is_open()) spans.push_back(block_span());
  }

  /// Nemotron stores a block causally and in a pass of its own, because that gives the next block's first token.
  void plan_after_causal_context(std::vector<Span>& spans) {
    if (!is_open()) {
      if (!form_.fixed_at(offset_of(start_))) ask(start_ - 1 - cached_, start_, 0);
      spans.push_back({.start = cached_, .tokens = tokens(cached_, start_), .queries = queries_});
      return;
    }
    Span block = block_span();
    if (settings_.ar_weight > 0) {
      carry_.resize(block.tokens.size());
      block.carry = carry_;
      block.features = mixed_features_;
      spans.push_back(
          {.start = start_, .tokens = block.tokens, .keep = false, .carry = carry_, .features = causal_features_});
    }
    spans.push_back(block);
  }

  Span block_span() {
    ask_about_block(start_);
    return {.start = start_,
            .tokens = tokens(start_, end_),
            // Under guidance, a first block's twin holds all of a longer negative prompt, which has several blocks.
            .blocks = start_ == 0 ? settings_.blocks : Blocks::bidirectional(start_),
            .keep = false,
            .queries = queries_};
  }

  /// Asks about the positions that this step may change. Row 0 of the span predicts `first_predicted`.
  void ask_about_block(int first_predicted) {
    int editable_end = settings_.editing ? end_ : start_;
    if (post_steps_ > 0) editable_end = std::min(end_, end_at_stop());
    asked_.clear();
    for (int position = start_; position < end_; ++position) {
      const State state = slots_[position].state;
      if (state == State::pinned || (state == State::filled && position >= editable_end)) continue;
      asked_.push_back(position);
      ask(position - first_predicted, position, reply_->counts.steps + 1);
    }
  }

  void ask(int row, int position, uint32_t step) {
    Sampling& sampling = queries_.emplace_back(Query{row, settings_.sampling}).sampling;
    sampling.step = step;
    sampling.adjustments = form_.adjustments_at(offset_of(position));
  }

  void extend_to(int end) {
    for (int position = static_cast<int>(tokens_.size()); position < end; ++position) {
      const std::optional<Token> fixed = form_.fixed_at(offset_of(position));
      tokens_.push_back(fixed.value_or(settings_.mask));
      slots_.push_back(fixed ? Slot{} : Slot{State::masked, 0});
    }
  }

  /// `first_token` is what a causal pass drew for the first position, if anything.
  void open_block(const std::optional<RowSummary>& first_token) {
    end_ = std::min(settings_.blocks.end_of(start_), settings_.is_aligned() ? task_->model->context : limit_);
    extend_to(end_);
    sources_.clear();
    for (const Token token : tokens(start_, end_)) sources_.push_back(RowSummary::certain(token));
    if (first_token) {
      source_of(start_) = *first_token;
      fill(rule_.candidate(start_, *first_token));
    }
    schedule_masks();
    ++reply_->counts.canvases;
    show_draft();
  }

  void schedule_masks() {
    std::vector<int> masks;
    for (int position = start_; position < end_; ++position) {
      if (slots_[position].state == State::masked) masks.push_back(position);
    }
    rule_.begin_block(end_ - start_, masks);
    step_ = post_steps_ = stable_steps_ = 0;
  }

  void take_step(const Answers& answers) {
    const bool was_full = count(State::masked) == 0;
    const bool has_edited = edit(answers.summaries);
    reveal(answers.summaries);
    post_steps_ = was_full ? post_steps_ + 1 : 0;
    stable_steps_ = was_full && !has_edited ? stable_steps_ + 1 : 0;
    ++step_;
    ++reply_->counts.steps;
    reply_->counts.work_tokens += end_ - start_;
    if (reply_->gate() != nullptr) repair(*reply_->gate(), answers);
    show_draft();
  }

  /// Mends the first illegal token of the block's best guess, once no mask precedes it, and masks all that follows.
  /// Nothing of the block is cached yet, so reveals can be taken back.
  void repair(Gate& gate, const Answers& answers) {
    const int first = first_of_reply();
    std::vector<Token> guess(tokens_.begin() + first, tokens_.begin() + end_);
    for (size_t i = 0; i < asked_.size(); ++i) {
      if (slots_[asked_[i]].state == State::masked) guess[asked_[i] - first] = answers.summaries[i].draw.token;
    }
    const std::optional<int> conflict = gate.find_conflict(guess);
    if (!conflict) return;
    const auto mistake = slots_.begin() + first + *conflict;
    if (std::ranges::count(slots_.begin() + first, mistake, State::masked, &Slot::state) > 0) return;

    ++reply_->counts.repairs;
    std::fill(slots_.begin() + first, mistake, Slot{});
    std::fill(mistake, slots_.begin() + end_, Slot{State::masked, 0});
    std::fill(tokens_.begin() + first + *conflict, tokens_.begin() + end_, settings_.mask);
    // A token that an earlier step revealed has no row in this one. The next step asks about it again.
    if (const auto query = std::ranges::find(asked_, first + *conflict); query != asked_.end()) {
      const auto index = static_cast<int>(query - asked_.begin());
      source_of(*query) = gate.repair(std::span(guess).first(*conflict), answers, index);
      tokens_[*query] = source_of(*query).draw.token;
      *mistake = {};
    }
    schedule_masks();
    if (!is_settled()) ++reply_->counts.extra_steps;
  }

  /// Returns whether it replaced a token.
  bool edit(std::span<const RowSummary> summaries) {
    bool has_edited = false;
    for (size_t i = 0; i < asked_.size(); ++i) {
      if (slots_[asked_[i]].state != State::filled) continue;
      const Candidate other = rule_.candidate(asked_[i], summaries[i]);
      if (other.token == tokens_[other.position] || other.confidence <= settings_.editing->threshold) continue;
      source_of(other.position) = summaries[i];
      fill(other);
      has_edited = true;
    }
    return has_edited;
  }

  void reveal(std::span<const RowSummary> summaries) {
    candidates_.clear();
    for (size_t i = 0; i < asked_.size(); ++i) {
      Slot& slot = slots_[asked_[i]];
      if (slot.state != State::masked) continue;
      source_of(asked_[i]) = summaries[i];
      slot.confidence = candidates_.emplace_back(rule_.candidate(asked_[i], summaries[i])).confidence;
    }
    rule_.choose(candidates_, step_);
    for (const Candidate& chosen : candidates_) fill(chosen);
  }

  void fill(const Candidate& candidate) {
    tokens_[candidate.position] = candidate.token;
    slots_[candidate.position] = {State::filled, candidate.confidence};
  }

  int first_of_reply() const { return std::max(start_, task_->prompt_size()); }

  /// The position after the block's first stop token, or else the block's end.
  int end_at_stop() const {
    for (int position = first_of_reply(); position < end_; ++position) {
      if (slots_[position].state != State::masked && reply_->is_stop(tokens_[position])) return position + 1;
    }
    return end_;
  }

  bool is_settled() const {
    if (const auto& editing = settings_.editing) {
      if (count(State::masked) > 0) return false;
      return count(State::filled) == 0 || post_steps_ >= editing->max_post_steps ||
             stable_steps_ >= editing->stability_steps;
    }
    // Filled tokens are final, so masks past the end of the reply are not worth another step.
    const int end = std::min(limit_, end_at_stop());
    return std::none_of(slots_.begin() + start_, slots_.begin() + end,
                        [](const Slot& slot) { return slot.state == State::masked; });
  }

  void close_block() {
    reply_->counts.canvas_tokens += end_ - start_;
    for (int position = first_of_reply(); position < end_; ++position)
      reply_->emit_from(source_of(position), tokens_[position]);
    reply_->end_block();
    start_ = end_;
  }

  void show_draft() {
    if (!reply_->wants_draft(step_, is_settled())) return;
    std::vector<DraftPosition> draft;
    for (int position = first_of_reply(); position < std::min(end_, limit_); ++position)
      draft.push_back({tokens_[position], slots_[position].confidence, slots_[position].state != State::masked});
    reply_->show_draft(draft, step_, rule_.steps() + (settings_.editing ? settings_.editing->max_post_steps : 0));
  }

  const Task* task_;
  Reply* reply_;
  MaskedSettings settings_;
  ReplyForm form_;
  RevealRule rule_;
  int limit_;  // the position at which the reply ends at the latest

  // By position, from the start of the prompt.
  std::vector<Token> tokens_;
  std::vector<Slot> slots_;
  int cached_ = 0;

  // The block. It is empty between blocks.
  int start_;
  int end_;
  int step_ = 0;
  int post_steps_ = 0;  // of those, the ones that began with no mask
  int stable_steps_ = 0;
  std::vector<RowSummary> sources_;  // what each of its tokens was taken from

  std::vector<Query> queries_;
  std::vector<int> asked_;  // the position that each is about
  std::vector<Candidate> candidates_;

  std::vector<Carry> carry_;
  NemotronCanvas::Features causal_features_ =
      NemotronCanvas{NemotronCanvas::Role::causal, settings_.ar_weight}.features();
  NemotronCanvas::Features mixed_features_ =
      NemotronCanvas{NemotronCanvas::Role::mixed, settings_.ar_weight}.features();
};

/// The reference loops take their sizes from max_tokens, whose default is far above the one that they were made for.
void warn_of_length(const MaskedSettings& settings, Reply& reply) {
  constexpr int kUsualLength = 512;
  if (reply.remaining() <= kUsualLength) return;
  if (settings.is_bidirectional()) {
    reply.notices.push_back(
        fmt::format("This model runs all {} tokens of max_tokens in every step, which is slow; try --max-tokens 128",
                    reply.remaining()));
  }
  if (settings.steps && (settings.loop == MaskedLoop::bd3lm || settings.loop == MaskedLoop::mdlm)) {
    reply.notices.push_back(
        fmt::format("This model spreads the {} denoising steps over all {} tokens of max_tokens; lower that for more "
                    "steps per block",
                    *settings.steps, reply.remaining()));
  }
}

}  // namespace

std::unique_ptr<Decoder> make_masked_decoder(const Task& task, Reply& reply) {
  const MaskedSettings settings(task);
  warn_of_length(settings, reply);
  if (settings.is_loop_a_guess) {
    reply.notices.push_back(
        fmt::format("The model's name does not tell which loop it needs, so it gets {}; --masked-loop chooses",
                    name_of(settings.loop)));
  }
  if (settings.loop == MaskedLoop::linear_speculative) return make_self_speculative_decoder(task, reply, settings);
  return std::make_unique<MaskedDecoder>(task, reply, settings);
}

}  // namespace impasto
