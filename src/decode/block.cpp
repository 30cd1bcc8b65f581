#include "decode/block.hpp"

#include <algorithm>

#include "decode/block_settings.hpp"
#include "decode/noise_canvas.hpp"
#include "decode/reply_form.hpp"

namespace impasto {
namespace {

/// A position that no pass has judged since it was filled with noise.
constexpr RowSummary kUnknown = {.argmax = {-1, 0}};

class BlockDecoder : public Decoder {
 public:
  BlockDecoder(const Task& task, Reply& reply)
      : task_(&task),
        reply_(&reply),
        settings_(task),
        form_(task, reply),
        entropy_bound_(task.model->generation_config),
        unencoded_(task.prompt) {}

  void plan(std::vector<Span>& spans) override {
    // A finished canvas is encoded in the same pass as the first step of the next one.
    if (!unencoded_.empty())
      spans.push_back({.start = start_ - static_cast<int>(unencoded_.size()), .tokens = unencoded_});
    if (canvas_.empty()) return;

    for (int i = 0; i < length(); ++i) {
      queries_[i] = {i,
                     {.temperature = settings_.temperature(settings_.steps - step_),
                      .draw_temperature = task_->options.temperature.value_or(0),
                      .seed = task_->seed,
                      .step = static_cast<uint32_t>(step_),
                      .adjustments = form_.adjustments_at(reply_->size() + i)}};
    }
    spans.push_back({.start = start_,
                     .tokens = canvas_,
                     .blocks = Blocks::bidirectional(start_),
                     .keep = false,
                     .queries = queries_,
                     .carry = carry_});
  }

  void absorb(const Answers& answers) override {
    unencoded_.clear();
    if (canvas_.empty()) {
      open_canvas();
      return;
    }
    ++step_;
    read(answers.summaries);
    const bool is_frozen = settings_.freeze_threshold ? freeze_confident() : accept_within_bound();
    const bool is_settled = is_frozen || is_stable_and_confident();
    const bool is_last_step = step_ == settings_.steps;
    const std::optional<int> conflict = find_conflict();
    // While an earlier position may still change, so may what is legal at the conflict.
    const bool repairs = conflict && (is_settled || is_last_step || is_accepted_before(*conflict));
    if (repairs) repair(*conflict, answers);
    show_draft();

    if (repairs && (is_last_step || ends_canvas(*conflict))) {
      close_canvas(*conflict + 1);
    } else if (!conflict && (is_settled || is_last_step)) {
      close_canvas(length());
    } else {
      if (repairs) ++reply_->counts.extra_steps;
      prepare_next_step();
    }
  }

  int lookahead() const override { return settings_.most_canvas; }

 private:
  int length() const { return static_cast<int>(canvas_.size()); }
  bool is_pinned(int i) const { return carry_[i].token >= 0; }

  void pin(int i, Token token) {
    canvas_[i] = token;
    carry_[i] = {.token = token};
    rows_[i] = RowSummary::certain(token);
    accepted_[i] = true;
  }

  void open_canvas() {
    const auto length = static_cast<size_t>(settings_.canvas_length(reply_->remaining()));
    canvas_.resize(length);
    queries_.resize(length);
    carry_.assign(length, {});
    rows_.assign(length, kUnknown);
    sources_.resize(length);
    accepted_.assign(length, false);
    step_ = 0;
    ++reply_->counts.canvases;

    const std::vector<Token>& warm_start = task_->options.decoder_input_ids;
    for (int i = 0; i < this->length(); ++i) {
      const int offset = reply_->size() + i;
      canvas_[i] = offset < std::ssize(warm_start) ? warm_start[offset] : noise_token(*task_, start_ + i, 0);
      if (const auto fixed = form_.fixed_at(offset)) {
        pin(i, *fixed);
        sources_[i] = rows_[i];
      }
    }
    show_draft();
  }

  void read(std::span<const RowSummary> summaries) {
    bool is_same = step_ > 1;
    for (int i = 0; i < length(); ++i) {
      if (is_pinned(i)) continue;
      is_same = is_same && rows_[i].argmax.token == summaries[i].argmax.token;
      sources_[i] = rows_[i] = summaries[i];
    }
    stable_steps_ = is_same ? stable_steps_ + 1 : 0;
  }

  /// This sampler has no memory, so it never settles a canvas by itself.
  bool accept_within_bound() {
    accepted_.assign(canvas_.size(), false);
    for (const int i : entropy_bound_.accept(rows_)) accept(i);
    return false;
  }

  /// Returns whether every position is frozen.
  bool freeze_confident() {
    int likeliest = -1;
    for (int i = 0; i < length(); ++i) {
      if (accepted_[i]) continue;
      if (likeliest < 0 || rows_[i].draw.probability > rows_[likeliest].draw.probability) likeliest = i;
      if (rows_[i].draw.probability >= *settings_.freeze_threshold || step_ == settings_.steps) accept(i);
    }
    if (likeliest >= 0) accept(likeliest);
    return std::ranges::find(accepted_, false) == accepted_.end();
  }

  void accept(int i) {
    accepted_[i] = true;
    canvas_[i] = rows_[i].draw.token;
  }

  bool is_stable_and_confident() const {
    if (!settings_.early_stop || stable_steps_ < settings_.early_stop->stable_steps) return false;
    float entropy = 0;
    for (const RowSummary& row : rows_) entropy += row.entropy;
    return entropy / static_cast<float>(length()) < settings_.early_stop->mean_entropy;
  }

  std::optional<int> find_conflict() {
    if (reply_->gate() == nullptr) return std::nullopt;
    guess_.clear();
    for (const RowSummary& row : rows_) guess_.push_back(row.argmax.token);
    return reply_->gate()->find_conflict(guess_);
  }

  bool is_accepted_before(int i) const { return std::count(accepted_.begin(), accepted_.begin() + i, false) == 0; }

  /// Gives the position its best legal token, pins the canvas that far, and forgets the rest, which followed a mistake.
  void repair(int conflict, const Answers& answers) {
    ++reply_->counts.repairs;
    sources_[conflict] = reply_->gate()->repair(std::span(guess_).first(conflict), answers, conflict);
    guess_[conflict] = sources_[conflict].argmax.token;
    for (int i = 0; i <= conflict; ++i) pin(i, guess_[i]);
    std::fill(rows_.begin() + conflict + 1, rows_.end(), kUnknown);
    std::fill(accepted_.begin() + conflict + 1, accepted_.end(), false);
  }

  bool ends_canvas(int i) const {
    return i + 1 == std::min(length(), reply_->remaining()) || reply_->is_stop(canvas_[i]);
  }

  void prepare_next_step() {
    for (int i = 0; i < length(); ++i) {
      if (is_pinned(i)) continue;
      if (!accepted_[i]) canvas_[i] = noise_token(*task_, start_ + i, step_);
      carry_[i] = {.row = rows_[i].argmax.token == kUnknown.argmax.token ? -1 : i};
    }
  }

  /// Emits the first `count` positions. The next canvas starts after them.
  void close_canvas(int count) {
    DecodeCounts& counts = reply_->counts;
    counts.canvas_tokens += length();
    counts.steps += step_;
    counts.work_tokens += int64_t{length()} * step_;
    for (const RowSummary& row : std::span(sources_).first(count)) {
      unencoded_.push_back(row.argmax.token);
      reply_->emit_from(row, row.argmax.token);
    }
    reply_->end_block();
    start_ += count;
    if (!reply_->finished()) open_canvas();
  }

  /// It shows the argmax, which is what the canvas would emit, under either sampler.
  void show_draft() {
    if (!reply_->wants_draft(step_, step_ == settings_.steps)) return;
    std::vector<DraftPosition> draft;
    draft.reserve(canvas_.size());
    for (int i = 0; i < length(); ++i)
      draft.push_back({rows_[i].argmax.token, rows_[i].argmax.probability, accepted_[i]});
    reply_->show_draft(draft, step_, settings_.steps);
  }

  const Task* task_;
  Reply* reply_;
  BlockSettings settings_;
  ReplyForm form_;
  EntropyBound entropy_bound_;
  std::vector<Token> unencoded_;  // the text just before the canvas that the cache still lacks
  int start_ = task_->prompt_size();

  std::vector<Token> canvas_;  // empty until the prompt is read
  std::vector<Carry> carry_;
  std::vector<Query> queries_;
  std::vector<RowSummary> rows_;
  std::vector<RowSummary> sources_;  // the same, but a pinned row keeps what it was before
  std::vector<bool> accepted_;
  std::vector<Token> guess_;
  int step_ = 0;
  int stable_steps_ = 0;
};

}  // namespace

std::unique_ptr<Decoder> make_block_decoder(const Task& task, Reply& reply) {
  return std::make_unique<BlockDecoder>(task, reply);
}

}  // namespace impasto
