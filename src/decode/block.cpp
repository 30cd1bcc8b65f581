#include "decode/block.hpp"

#include <algorithm>

#include "decode/block_settings.hpp"
#include "decode/noise_canvas.hpp"
#include "decode/reply_form.hpp"

namespace impasto {
namespace {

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
    const bool is_settled = settings_.freeze_threshold ? freeze_confident() : accept_within_bound();
    show_draft();
    if (is_settled || step_ == settings_.steps || is_stable_and_confident()) {
      close_canvas();
    } else {
      prepare_next_step();
    }
  }

 private:
  int length() const { return static_cast<int>(canvas_.size()); }
  std::optional<Token> fixed_at(int i) const { return form_.fixed_at(reply_->size() + i); }

  void open_canvas() {
    const auto length = static_cast<size_t>(settings_.canvas_length(reply_->remaining()));
    canvas_.resize(length);
    queries_.resize(length);
    carry_.assign(length, {});
    rows_.assign(length, {});
    accepted_.assign(length, false);
    step_ = 0;
    ++reply_->counts.canvases;

    const std::vector<Token>& warm_start = task_->options.decoder_input_ids;
    for (int i = 0; i < this->length(); ++i) {
      const int offset = reply_->size() + i;
      canvas_[i] = offset < std::ssize(warm_start) ? warm_start[offset] : noise_token(*task_, start_ + i, 0);
      if (const auto fixed = fixed_at(i)) {
        canvas_[i] = carry_[i].token = *fixed;
        rows_[i] = ReplyForm::certain(*fixed);
        accepted_[i] = true;
      }
    }
    show_draft();
  }

  void read(std::span<const RowSummary> summaries) {
    bool is_same = step_ > 1;
    for (int i = 0; i < length(); ++i) {
      if (fixed_at(i)) continue;
      is_same = is_same && rows_[i].argmax.token == summaries[i].argmax.token;
      rows_[i] = summaries[i];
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

  void prepare_next_step() {
    for (int i = 0; i < length(); ++i) {
      if (fixed_at(i)) continue;
      if (!accepted_[i]) canvas_[i] = noise_token(*task_, start_ + i, step_);
      carry_[i] = {.row = i};
    }
  }

  void close_canvas() {
    DecodeCounts& counts = reply_->counts;
    counts.canvas_tokens += length();
    counts.steps += step_;
    counts.work_tokens += int64_t{length()} * step_;
    for (const RowSummary& row : rows_) {
      unencoded_.push_back(row.argmax.token);
      reply_->emit(row.argmax.token);
    }
    reply_->end_block();
    start_ += length();
    if (!reply_->finished()) open_canvas();
  }

  /// It shows the argmax, which is what the canvas would emit, under either sampler.
  void show_draft() {
    const GenerationOptions& options = task_->options;
    if (!options.diffusion_show_unmasking) return;
    if (step_ > 1 && step_ < settings_.steps && step_ % options.diffusion_unmasking_interval != 0) return;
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
  std::vector<bool> accepted_;
  int step_ = 0;
  int stable_steps_ = 0;
};

}  // namespace

std::unique_ptr<Decoder> make_block_decoder(const Task& task, Reply& reply) {
  return std::make_unique<BlockDecoder>(task, reply);
}

}  // namespace impasto
