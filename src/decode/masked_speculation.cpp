#include "decode/masked_speculation.hpp"

#include <algorithm>

#include "decode/reply_form.hpp"
#include "models/nemotron_canvas.hpp"

namespace impasto {
namespace {

class SelfSpeculativeDecoder : public Decoder {
 public:
  SelfSpeculativeDecoder(const Task& task, Reply& reply, const MaskedSettings& settings)
      : task_(&task),
        reply_(&reply),
        form_(task, reply, settings.mask),
        sampling_(settings.sampling),
        mask_(settings.mask),
        least_window_(std::min(8, settings.blocks.size)),
        most_window_(std::min(32, settings.blocks.size)),
        tokens_(task.prompt) {}

  void plan(std::vector<Span>& spans) override {
    queries_.clear();
    spans.push_back(is_drafting_ ? draft_span() : causal_span());
  }

  void absorb(const Answers& answers) override {
    if (reply_->size() > 0) {
      ++reply_->counts.steps;
      reply_->counts.work_tokens += length();
    }
    if (is_drafting_) {
      take_draft(answers.summaries);
      return;
    }
    accept(answers);
    if (!reply_->finished()) open_window();
  }

 private:
  int length() const { return static_cast<int>(tokens_.size()) - latest_; }
  int offset_of(int position) const { return position - task_->prompt_size(); }

  void ask(int row, int position, Sampling sampling) {
    sampling.adjustments = form_.adjustments_at(offset_of(position));
    queries_.push_back({row, sampling});
  }

  /// A draft takes the argmax, which is the guess that the causal draw is likeliest to agree with.
  Span draft_span() {
    const auto window = std::span(tokens_).subspan(latest_);
    for (int row = 1; row < length(); ++row) {
      if (window[row] == mask_) ask(row, latest_ + row, {});
    }
    carry_.resize(window.size());
    return {.start = latest_,
            .tokens = window,
            .blocks = Blocks::bidirectional(latest_),
            .keep = false,
            .queries = queries_,
            .carry = carry_,
            .features = features_};
  }

  /// The first one reads the prompt. Each later one starts at the latest token, which drops the rejected ones.
  Span causal_span() {
    const int start = reply_->size() == 0 ? 0 : latest_;
    for (int position = latest_; position < latest_ + length(); ++position)
      ask(position - start, position + 1, sampling_);
    return {.start = start, .tokens = std::span(tokens_).subspan(start), .queries = queries_};
  }

  void open_window() {
    const int drafted = std::min(window_, reply_->remaining()) - 1;
    for (int i = 0; i < drafted; ++i) tokens_.push_back(form_.fixed_at(reply_->size() + i).value_or(mask_));
    is_drafting_ = std::find(tokens_.begin() + latest_ + 1, tokens_.end(), mask_) != tokens_.end();
    ++reply_->counts.canvases;
    reply_->counts.canvas_tokens += length();
  }

  void take_draft(std::span<const RowSummary> summaries) {
    is_drafting_ = false;
    for (size_t i = 0; i < summaries.size(); ++i) tokens_[latest_ + queries_[i].row] = summaries[i].argmax.token;
    if (!task_->options.diffusion_show_unmasking) return;
    std::vector<DraftPosition> draft;
    draft.reserve(length());
    for (int row = 1; row < length(); ++row) draft.push_back({tokens_[latest_ + row], 1, true});
    for (size_t i = 0; i < summaries.size(); ++i)
      draft[queries_[i].row - 1].confidence = summaries[i].argmax.probability;
    reply_->show_draft(draft, 1, 1);
  }

  /// Emits the causal tokens, up to and with the first that the draft missed.
  void accept(const Answers& answers) {
    const int offered = length();
    int accepted = 0;
    Token token = 0;
    do {
      const std::optional<Token> fixed = form_.fixed_at(reply_->size());
      const RowSummary chosen = fixed ? RowSummary::certain(*fixed) : reply_->next_from(answers, accepted, sampling_);
      token = chosen.draw.token;
      reply_->emit_from(chosen, token);
      ++accepted;
    } while (accepted < offered && token == tokens_[latest_ + accepted] && !reply_->finished());
    reply_->end_block();

    if (accepted <= std::max(1, offered / 2)) {
      window_ = std::max(least_window_, window_ / 2);
    } else if (accepted == offered) {
      window_ = std::min(most_window_, window_ * 2);
    }
    latest_ += accepted;
    tokens_.resize(latest_);
    tokens_.push_back(token);
  }

  const Task* task_;
  Reply* reply_;
  ReplyForm form_;
  Sampling sampling_;
  Token mask_;
  int least_window_;
  int most_window_;
  int window_ = least_window_;

  std::vector<Token> tokens_;              // the prompt, the reply and the rest of the window
  int latest_ = task_->prompt_size() - 1;  // the position of the last sure token, at which the window starts
  bool is_drafting_ = false;

  std::vector<Query> queries_;
  std::vector<Carry> carry_;
  NemotronCanvas::Features features_ = NemotronCanvas{NemotronCanvas::Role::draft}.features();
};

}  // namespace

std::unique_ptr<Decoder> make_self_speculative_decoder(const Task& task, Reply& reply, const MaskedSettings& settings) {
  return std::make_unique<SelfSpeculativeDecoder>(task, reply, settings);
}

}  // namespace impasto
