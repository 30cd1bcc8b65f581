#pragma once

#include <functional>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "decode/scripted_model.hpp"

namespace impasto::test {

/// A scripted masked model. Its prompt is 10, 11, 12, and it would count from 100.
class MaskedFixture : public testing::Test {
 protected:
  using Tokens = std::vector<Token>;
  using Script = std::function<RowSummary(const Question&)>;

  static constexpr Token kMask = ScriptedModel::kMask;
  static constexpr Token kStop = ScriptedModel::kStop;

  MaskedFixture(std::string model_type, int max_tokens) {
    model.facts.model_type = std::move(model_type);
    options.max_tokens = max_tokens;
  }

  /// The offset in the reply that a row predicts.
  int predicted(const Question& question) const {
    const bool is_shifted = model.facts.model_type == "Dream" || question.span.blocks == Blocks::causal();
    return question.offset + (is_shifted ? 1 : 0);
  }

  /// Counts, with the given confidence at each offset and a low one that falls from left to right at any other.
  Script counting(const std::vector<float>& confidences = {}) const {
    return [this, confidences](const Question& question) {
      const int offset = predicted(question);
      return answer(100 + offset,
                    offset < std::ssize(confidences) ? confidences[offset] : 0.1F / static_cast<float>(1 + offset));
    };
  }

  static Tokens count_to(int count) {
    Tokens tokens(count);
    for (int i = 0; i < count; ++i) tokens[i] = 100 + i;
    return tokens;
  }

  Tokens run(const Script& script) { return model.run(DecoderKind::masked, script); }

  /// The reply's part of each bidirectional span with queries, with "_" for a mask and "x" for any other token.
  std::string passes() const {
    std::string text;
    for (const SeenSpan& span : model.queried_spans()) {
      if (span.keep) continue;
      if (!text.empty()) text += ' ';
      for (int i = std::max(0, model.task.prompt_size() - span.start); i < std::ssize(span.tokens); ++i)
        text += span.tokens[i] == kMask ? '_' : 'x';
    }
    return text;
  }

  std::string passes(const Script& script) {
    run(script);
    return passes();
  }

  void configure(std::string_view config) { model.facts.config = Config::parse(config, "config.json"); }

  ScriptedModel model;
  GenerationOptions& options = model.task.options;
};

}  // namespace impasto::test
