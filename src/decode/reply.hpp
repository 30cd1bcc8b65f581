#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "decode/gate.hpp"
#include "impasto/result.hpp"
#include "impasto/types.hpp"

namespace impasto {

struct DraftPosition {
  Token token = 0;
  float confidence = 0;
  bool is_shown = false;
};

/// Hears what a decoder writes.
class ReplyListener {
 public:
  ReplyListener() = default;
  ReplyListener(const ReplyListener&) = delete;
  ReplyListener& operator=(const ReplyListener&) = delete;
  virtual ~ReplyListener() = default;

  /// Returns whether the text now holds a stop string. `source` is the summary that the token was taken from.
  virtual bool on_token(Token token, bool is_stop, const RowSummary& source, std::span<const float> logits) = 0;
  /// The positions that follow the last token.
  virtual void on_draft(std::span<const DraftPosition> positions, int step, int total_steps) = 0;
  virtual void on_block_end() = 0;
};

/// What a decoder has done so far.
struct DecodeCounts {
  int canvases = 0;  ///< Begun.
  int canvas_tokens = 0;
  int steps = 0;
  int64_t work_tokens = 0;
  int commits = 0;
  int jumps = 0;
  int repairs = 0;
  int extra_steps = 0;
  std::string_view stop_reason;  ///< A literal.
  std::optional<SpeculationStatistics> speculation;
};

/// The tokens that a decoder has settled on, and the rules that end them.
class Reply {
 public:
  Reply(const Task& task, std::vector<Token> stop_tokens, int max_tokens, ReplyListener& listener);

  /// Adds a token, which may finish the reply. Does nothing once it has finished.
  /// If the constraint's gate does not pass the token, the document is closed in its place.
  void emit(Token token, std::span<const float> logits = {}) { emit_from(RowSummary::certain(token), token, logits); }
  /// The same for a token that the model chose: the argmax or the draw of `source`.
  void emit_from(const RowSummary& source, Token token, std::span<const float> logits = {});
  /// Ending for length closes a constrained document first.
  void finish(FinishReason reason);
  bool wants_draft(int step, bool is_last) const;
  void show_draft(std::span<const DraftPosition> positions, int step, int total_steps);
  void end_block() { listener_->on_block_end(); }

  /// Null without a constraint.
  Gate* gate() { return gate_ ? &*gate_ : nullptr; }
  /// The answer to a query about the very next position, which is drawn again if the constraint calls for it.
  RowSummary next_from(const Answers& answers, int query, const Sampling& sampling);

  bool is_stop(Token token) const;
  const std::vector<Token>& stop_tokens() const { return stop_tokens_; }
  const std::vector<Token>& tokens() const { return tokens_; }
  int size() const { return static_cast<int>(tokens_.size()); }
  int remaining() const { return max_tokens_ - size(); }
  bool finished() const { return finish_reason_.has_value(); }
  std::optional<FinishReason> finish_reason() const { return finish_reason_; }

  DecodeCounts counts;
  std::vector<std::string> notices;  ///< What a decoder, as it is made, has to tell the user.

 private:
  /// Returns whether it ends the reply.
  bool add(Token token, const RowSummary& source, std::span<const float> logits);

  const Task* task_;
  std::vector<Token> stop_tokens_;
  int max_tokens_;
  ReplyListener* listener_;
  std::optional<Gate> gate_;
  std::vector<Token> tokens_;
  std::optional<FinishReason> finish_reason_;
};

}  // namespace impasto
