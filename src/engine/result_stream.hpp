#pragma once

#include <deque>
#include <optional>

#include "core/stopwatch.hpp"
#include "decode/reply.hpp"
#include "engine/order.hpp"
#include "engine/stop_strings.hpp"
#include "text/detokenizer.hpp"

namespace impasto {

/// Turns what a decoder writes into the events that a caller reads, with their text and statistics.
class ResultStream : public ReplyListener {
 public:
  /// Both must outlive it.
  ResultStream(const LoadedModel& model, const Order& order);

  Reply& reply() { return reply_; }
  const Reply& reply() const { return reply_; }
  int cached_tokens() const { return cached_tokens_; }

  /// Time in the queue is no part of the rates.
  void start_clock() { clock_ = {}; }

  /// Each is called just before the decoder absorbs a step: the first for the prompt, the second for the rest.
  void end_prompt(int cached_tokens, bool took_a_pass);
  void end_step();
  /// Adds the last event, once the reply has finished.
  void close();

  /// Makes the events so far readable. It and the next three are under the engine's lock, so a reader can take events
  /// while the decoder writes more. Their `logprobs` are still logits.
  void publish();
  bool has_unread() const { return !unread_.empty(); }
  size_t unread_bytes() const { return unread_bytes_; }
  std::optional<GenerationResult> pop();

  bool on_token(Token token, bool is_stop, const RowSummary& source, std::span<const float> logits) override;
  void on_draft(std::span<const DraftPosition> positions, int step, int total_steps) override;
  void on_block_end() override;

 private:
  std::string spell(Token token);
  GenerationResult& add_event();
  RollingStatistics rolling_statistics(double seconds) const;

  const LoadedModel* model_;
  const Order* order_;
  Reply reply_;
  std::optional<Detokenizer> detokenizer_;
  StopStrings stop_strings_;
  std::vector<GenerationResult> events_;
  std::deque<GenerationResult> unread_;
  size_t unread_bytes_ = 0;
  GenerationResult stop_;  // the stop token, which goes with the last event

  Stopwatch clock_;
  double prompt_seconds_ = 0;
  bool prompt_took_a_pass_ = false;  // a fully bidirectional model reads it anew in every step
  std::optional<double> first_step_seconds_;
  int tokens_with_prompt_ = 0;  // those that the prompt's own pass gave, in no time of their own
  int cached_tokens_ = 0;
  double peak_memory_ = 0;
};

}  // namespace impasto
