// Constraints on every decoder, against a scripted model.

#include <cmath>

#include <gtest/gtest.h>

#include "decode/spelling_model.hpp"
#include "support/errors.hpp"

namespace impasto::test {
namespace {

using grammar::Grammar;

constexpr Token kOpen = 2;
constexpr Token kClose = 3;

/// Is sure of `text` byte for byte, then of the stop token, whatever the canvas holds.
auto insists_on(std::string text) {
  return [text = std::move(text)](const Question& question) {
    const int offset = question.offset + (question.span.blocks == Blocks::causal() ? 1 : 0);
    return answer(offset < std::ssize(text) ? static_cast<uint8_t>(text[offset]) : ScriptedModel::kStop);
  };
}

class EveryDecoder : public testing::TestWithParam<Writer> {
 protected:
  std::string write(const std::string& text) { return model.write(insists_on(text)); }

  SpellingModel model{GetParam()};
};

TEST_P(EveryDecoder, AValidReplyTakesTheUnconstrainedSteps) {
  const std::string text = "abcdefghijklmnopqrstuvw";
  EXPECT_EQ(write(text), text);
  const size_t free_steps = model.steps.size();
  model.constrain(Grammar::regex("[a-z]+"));
  EXPECT_EQ(write(text), text);
  EXPECT_EQ(model.steps.size(), free_steps);
  EXPECT_EQ(model.reply->counts.repairs + model.reply->counts.extra_steps, 0);
  EXPECT_EQ(model.reply->finish_reason(), FinishReason::stop);
}

TEST_P(EveryDecoder, AnIllegalTokenGivesWayToTheBestLegalOne) {
  model.constrain(Grammar::regex("[a-z]{13}"));
  EXPECT_EQ(write("xy?zzzzzzz!zz"), "xyazzzzzzzazz");
  EXPECT_EQ(model.reply->counts.repairs, 2);
  EXPECT_EQ(model.reply->finish_reason(), FinishReason::stop);
}

TEST_P(EveryDecoder, TheStopTokenIsLegalExactlyAtTheEnd) {
  model.constrain(Grammar::regex("ab[c-e]"));
  EXPECT_EQ(write("ab"), "abc");
  EXPECT_EQ(write("abd and so on"), "abd");
  EXPECT_EQ(model.reply->tokens().back(), ScriptedModel::kStop);
}

TEST_P(EveryDecoder, AShortBudgetClosesTheDocument) {
  model.constrain(Grammar::json_schema(R"({"type": "array"})"));
  model.task.options.max_tokens = 9;
  EXPECT_EQ(write(R"([["abcdefgh"]])"), R"([["abcd"]])");
  EXPECT_EQ(model.reply->finish_reason(), FinishReason::length);
  EXPECT_EQ(model.reply->size(), 9);
}

TEST_P(EveryDecoder, ABudgetThatFitsNoDocumentIsRefused) {
  model.constrain(Grammar::regex("x{5}"));
  model.task.options.max_tokens = 4;
  EXPECT_TRUE(refuses([&] { write("xxxxx"); }, {"takes 5 tokens", "max_tokens"}));
  model.task.options.max_tokens = 5;
  EXPECT_EQ(write("xxxxx"), "xxxxx");
}

TEST_P(EveryDecoder, ReasoningIsFreeAndTheDocumentFollowsIt) {
  model.constrain(Grammar::regex("yes|no"));
  model.task.thinking = {{kOpen}, {kClose}};
  EXPECT_EQ(write("\2hm, 42?\3no"), "\2hm, 42?\3no");
  EXPECT_EQ(write("yes"), "yes");
  EXPECT_EQ(model.reply->counts.repairs, 0);

  model.task.prompt.push_back(kOpen);
  model.second_choice = [](const Question&, const std::vector<Token>& allowed) {
    return allowed[allowed.size() > 9 ? 2 : 0];
  };
  EXPECT_EQ(write("well"), "well\3no") << "it may not stop while it reasons";
  model.task.options.max_tokens = 6;
  EXPECT_EQ(write("on and on and on"), "on \3no");
}

TEST_P(EveryDecoder, TheConstraintOutranksABan) {
  model.constrain(Grammar::regex("axb"));
  model.task.options.logit_bias = {{'x', -HUGE_VALF}};
  EXPECT_EQ(write("ayb"), "axb");
}

TEST_P(EveryDecoder, AModelWithNoStopTokenEndsWithItsDocument) {
  model.stop_tokens.clear();
  model.constrain(Grammar::regex("abc"));
  EXPECT_EQ(write("abcdef"), "abc");
  EXPECT_EQ(model.reply->finish_reason(), FinishReason::stop);
}

INSTANTIATE_TEST_SUITE_P(Gate, EveryDecoder, testing::ValuesIn(kWriters),
                         [](const auto& instance) { return std::string(instance.param.name); });

TEST(AutoregressiveGate, ForcedTextRidesAlongAndChangesNothing) {
  SpellingModel model(writer_named("autoregressive"));
  model.constrain(Grammar::regex("[12]: the long way round"));
  EXPECT_EQ(model.write(insists_on("2: the long way round")), "2: the long way round");
  EXPECT_LE(model.steps.size(), 4);

  model.task.options.presence_penalty = 1;
  EXPECT_EQ(model.write(insists_on("2: the long way round")), "2: the long way round");
  EXPECT_LE(model.steps.size(), 4) << "each row has its own penalties";
}

TEST(AutoregressiveGate, ADraftCutOtherwiseIsRolledBack) {
  SpellingModel model(writer_named("autoregressive"));
  model.constrain(Grammar::regex("is it true\\?"));
  EXPECT_EQ(model.write(insists_on("is it true?")), "is it true?");
  EXPECT_GT(model.steps[0][0].tokens.back(), 255) << "the draft has a word where the model writes letters";
  EXPECT_EQ(std::string(model.cache.begin() + 3, model.cache.end()), "is it true?");
}

TEST(AutoregressiveGate, FiltersSeeOnlyLegalTokens) {
  SpellingModel model(writer_named("autoregressive"));
  model.constrain(Grammar::regex("[ab]"));
  model.task.options.temperature = 1;
  EXPECT_EQ(model.write(insists_on("b")), "b");
  model.task.options.top_k = 2;
  EXPECT_EQ(model.write(insists_on("b")), "a");
}

TEST(BlockGate, ARepairPinsWhatPrecedesItAndForgetsTheRest) {
  SpellingModel model(writer_named("block"));
  model.constrain(Grammar::regex("[a-z]{5}"));
  model.write(insists_on("xy?zz"));
  const SeenSpan after = model.queried_spans().at(1);
  EXPECT_EQ(std::vector(after.carry.begin(), after.carry.begin() + 4),
            (std::vector<Carry>{{.token = 'x'}, {.token = 'y'}, {.token = 'a'}, {}}));
  EXPECT_NE(after.tokens[3], 'z');
  EXPECT_EQ(model.reply->counts.extra_steps, 1);
}

TEST(BlockGate, WaitsWhileAnEarlierPositionIsUnsureAndCommitsAtTheStepLimit) {
  SpellingModel model(writer_named("block"));
  model.constrain(Grammar::regex("[a-z]{5}"));
  model.task.options.max_denoising_steps = 3;
  const auto unsure_at_first = [](const Question& question) {
    RowSummary summary = insists_on("xy?zz")(question);
    if (question.offset < 2) summary.entropy = 3;
    return summary;
  };
  EXPECT_EQ(model.write(unsure_at_first), "xyazz");
  const std::vector<SeenSpan> spans = model.queried_spans();
  EXPECT_EQ(spans.at(2).carry[2], Carry{.row = 2});
  EXPECT_EQ(spans.at(3).start, 3 + 3) << "a new canvas opens after the repair";
}

TEST(MaskedGate, AnEarlierRevealThatTurnsOutIllegalIsMaskedAgain) {
  SpellingModel model(writer_named("masked"));
  model.constrain(Grammar::regex("[a-z]{3}"));
  const auto script = [](const Question& question) {
    if (question.step == 0) return question.offset == 1 ? answer('?') : answer('x', 0.1F);
    return insists_on("xyz")(question);
  };
  EXPECT_EQ(model.write(script), "xyz");
  const std::vector<SeenSpan> spans = model.queried_spans();
  EXPECT_EQ(spans.at(1).tokens[1], '?');
  EXPECT_EQ(spans.at(2).tokens[0], 'x');
  EXPECT_EQ(spans.at(2).tokens[1], ScriptedModel::kMask);
  EXPECT_EQ(spans.at(2).tokens[2], ScriptedModel::kMask);
}

TEST(RollingGate, AStepLimitClosesTheDocument) {
  SpellingModel model(writer_named("rolling"));
  model.constrain(Grammar::regex("[a-z]+!"));
  model.task.options.max_denoising_steps = 1;
  EXPECT_EQ(model.write(insists_on("abcdefghijklmnop!")), "abcdefgh!");
  EXPECT_EQ(model.reply->finish_reason(), FinishReason::length);
}

}  // namespace
}  // namespace impasto::test
