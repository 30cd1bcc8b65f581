#include "engine/result_stream.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/draft.hpp"

namespace impasto {
namespace {

double ratio(double amount, double per) { return per > 0 ? amount / per : 0; }

float logarithm(float probability) { return probability > 0 ? std::min(std::log(probability), 0.0F) : kLeastLogprob; }

TokenLogprobs logprobs_of(Token token, const RowSummary& source, int alternatives) {
  TokenLogprobs logprobs{token, logarithm((token == source.draw.token ? source.draw : source.argmax).probability)};
  for (int rank = 0; rank < alternatives; ++rank) {
    const TokenProbability other = rank == 0 ? source.argmax : source.top[rank];
    if (!(other.probability > 0)) break;
    logprobs.top.push_back({other.token, logarithm(other.probability)});
  }
  return logprobs;
}

size_t rough_bytes(const GenerationResult& event) {
  const size_t pieces = event.draft ? event.draft->pieces.size() : 0;
  return sizeof event + event.logprobs.size() * sizeof(float) + pieces * sizeof(DraftPiece);
}

}  // namespace

ResultStream::ResultStream(const LoadedModel& model, const Order& order)
    : model_(&model),
      order_(&order),
      reply_(order.task, order.stop_tokens, order.max_tokens, *this),
      stop_strings_(order.stop_strings) {
  if (!model.text) return;
  detokenizer_.emplace(model.text->tokenizer(), order.task.options.skip_special_tokens);
  if (order.task.constraint == nullptr && order.task.reply_template.empty()) return;
  // Some tokenizers drop the space that starts a text, but here every byte was asked for.
  for (const Token token : model.text->tokenizer().encode("x", false)) detokenizer_->push(token);
}

void ResultStream::end_prompt(int cached_tokens, bool took_a_pass) {
  prompt_took_a_pass_ = took_a_pass;
  prompt_seconds_ = clock_.seconds();
  cached_tokens_ = cached_tokens;
  peak_memory_ = static_cast<double>(model_->backend->memory().peak) / 1e9;
}

void ResultStream::end_step() {
  if (first_step_seconds_) return;
  first_step_seconds_ = clock_.seconds() - prompt_seconds_;
  tokens_with_prompt_ = reply_.size();
}

bool ResultStream::on_token(Token token, bool is_stop, const RowSummary& source, std::span<const float> logits) {
  GenerationResult& event = is_stop ? stop_ : add_event();
  event.token_ids = {token};
  event.logprobs.assign(logits.begin(), logits.end());
  if (const auto alternatives = order_->task.options.top_logprobs) {
    event.token_logprobs = {logprobs_of(token, source, *alternatives)};
  }
  if (detokenizer_ && !is_stop) event.text = stop_strings_.push(spell(token));
  return stop_strings_.has_stopped();
}

std::string ResultStream::spell(Token token) {
  // Without these, thoughts and tool calls could not be told from the answer.
  constexpr std::array<std::string_view, 9> kStructure = {"<|channel>",   "<channel|>",  "<|tool_call>",
                                                          "<tool_call|>", "<|\"|>",      "<think>",
                                                          "</think>",     "<tool_call>", "</tool_call>"};
  const std::string_view spelling = model_->text->tokenizer().bytes(token);
  if (std::ranges::count(kStructure, spelling) > 0) return detokenizer_->finish().append(spelling);
  return detokenizer_->push(token);
}

void ResultStream::on_draft(std::span<const DraftPosition> positions, int step, int total_steps) {
  if (!detokenizer_) return;
  Draft draft = make_draft(positions, *detokenizer_, reply_);
  draft.step = step;
  draft.total_steps = total_steps;
  add_event().draft = std::move(draft);
}

void ResultStream::on_block_end() { add_event().block_complete = true; }

void ResultStream::close() {
  if (model_->backend) peak_memory_ = static_cast<double>(model_->backend->memory().peak) / 1e9;
  GenerationResult& event = add_event();
  event.finish_reason = reply_.finish_reason();
  event.token_ids = std::move(stop_.token_ids);
  event.logprobs = std::move(stop_.logprobs);
  event.token_logprobs = std::move(stop_.token_logprobs);
  if (!detokenizer_) return;
  event.text = stop_strings_.push(detokenizer_->finish());
  event.text += stop_strings_.finish();
}

void ResultStream::publish() {
  for (GenerationResult& event : events_) unread_bytes_ += rough_bytes(unread_.emplace_back(std::move(event)));
  events_.clear();
}

std::optional<GenerationResult> ResultStream::pop() {
  if (unread_.empty()) return std::nullopt;
  GenerationResult event = std::move(unread_.front());
  unread_.pop_front();
  unread_bytes_ -= rough_bytes(event);
  return event;
}

GenerationResult& ResultStream::add_event() {
  const double seconds = clock_.seconds() - prompt_seconds_;
  GenerationResult& event = events_.emplace_back();
  if (reply_.size() > 0) event.token = reply_.tokens().back();
  event.seed = order_->task.seed;
  event.prompt_tokens = order_->task.prompt_size();
  event.cached_tokens = cached_tokens_;
  event.generation_tokens = reply_.size();
  event.total_tokens = event.prompt_tokens + event.generation_tokens;
  event.prompt_tps = prompt_took_a_pass_ ? ratio(event.prompt_tokens, prompt_seconds_) : 0;
  event.generation_tps = first_step_seconds_ ? ratio(reply_.size() - tokens_with_prompt_, seconds) : 0;
  event.peak_memory = peak_memory_;
  if (order_->media) event.media = order_->media->statistics();
  const DecodeCounts& counts = reply_.counts;
  if (order_->task.constraint != nullptr) event.constraint = {counts.repairs, counts.extra_steps};
  event.speculation = counts.speculation;
  if (order_->decoder == DecoderKind::autoregressive) return event;

  event.diffusion = {
      .canvas_index = counts.canvases,
      .canvas_tokens = counts.canvas_tokens,
      .denoising_steps = counts.steps,
      .work_tokens = counts.work_tokens,
      .canvas_tps = ratio(counts.canvas_tokens, seconds),
      .work_tps = ratio(static_cast<double>(counts.work_tokens), seconds),
      .tokens_per_forward = ratio(reply_.size(), counts.steps),
  };
  if (order_->decoder == DecoderKind::rolling) event.rolling = rolling_statistics(seconds);
  return event;
}

RollingStatistics ResultStream::rolling_statistics(double seconds) const {
  const DecodeCounts& counts = reply_.counts;
  const double first_step = first_step_seconds_.value_or(0);
  return {
      .jump_count = counts.jumps,
      .average_commit_len = ratio(reply_.size(), counts.commits),
      .stop_reason = std::string(counts.stop_reason),
      .prefill_seconds = prompt_seconds_,
      .first_denoise_seconds = first_step,
      .generate_seconds = seconds,
      .heavy_denoise_per_second = ratio(counts.steps, seconds),
      .steady_heavy_denoise_per_second = counts.steps > 1 ? ratio(counts.steps - 1, seconds - first_step) : 0,
  };
}

}  // namespace impasto
