#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "decode/decoders.hpp"

namespace impasto::test {

/// A span as the model got it, with copies of what it pointed to.
struct SeenSpan {
  int start = 0;
  std::vector<Token> tokens;
  Blocks blocks;
  bool keep = true;
  std::vector<Query> queries;  ///< Their adjustments are in the next field.
  std::vector<std::vector<Adjustment>> adjustments;
  std::vector<Carry> carry;
  std::vector<float> features;
  std::vector<Token> context;  ///< What the cache held before it.
};

/// The row that a script is asked about.
struct Question {
  const SeenSpan& span;
  int row;
  int offset;  ///< Of the row's position from the end of the prompt.
  int step;    ///< How many earlier steps had queries.
  const Sampling& sampling;
};

RowSummary answer(Token token, float probability = 1, float entropy = 0);

/// Runs a decoder with no weights: a script gives each summary. It keeps the cache's contract, as the engine does.
class ScriptedModel : public ReplyListener, public Redrawer {
 public:
  static constexpr int kVocabulary = 1000;
  static constexpr Token kStop = 1;
  static constexpr Token kMask = 999;

  struct SeenDraft {
    std::vector<DraftPosition> positions;
    int step;
    int total_steps;
  };

  explicit ScriptedModel(std::string_view config = "{}", std::string_view generation_config = "{}");

  /// Returns the reply's tokens. Its limit is task.options.max_tokens.
  std::vector<Token> run(DecoderKind decoder, const std::function<RowSummary(const Question&)>& script);

  /// The spans with queries, in order.
  std::vector<SeenSpan> queried_spans() const;

  bool on_token(Token token, bool is_stop, const RowSummary& source, std::span<const float> logits) override;
  void on_draft(std::span<const DraftPosition> positions, int step, int total_steps) override;
  void on_block_end() override;
  RowSummary redraw(int query, std::span<const uint32_t> allowed) override;
  RowSummary replace(int query, std::span<const float> logits) override;

  ModelFacts facts;
  Task task;  ///< With the prompt 10, 11, 12.
  std::vector<Token> stop_tokens = {kStop};
  std::optional<Token> stop_string_ends_at;
  /// Picks among the allowed tokens, by rising id, when a constraint asks about a row again. By default the first.
  std::function<Token(const Question&, const std::vector<Token>&)> second_choice;
  std::function<void()> between_steps;  ///< Where a test drafts.

  std::optional<Reply> reply;
  std::vector<std::vector<SeenSpan>> steps;
  std::vector<SeenDraft> drafts;
  std::vector<int> block_ends;  ///< The reply's size at each.
  std::vector<Token> cache;

 private:
  SeenSpan take(const Span& span);

  std::vector<Question> questions_;  // of the step in progress
};

}  // namespace impasto::test
