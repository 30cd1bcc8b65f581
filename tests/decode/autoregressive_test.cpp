#include <algorithm>
#include <map>
#include <random>

#include <gtest/gtest.h>

#include "decode/penalties.hpp"
#include "decode/scripted_model.hpp"

namespace impasto::test {
namespace {

using Tokens = std::vector<Token>;

constexpr Token kOpen = 50;
constexpr Token kClose = 51;
constexpr Token kBreak = 52;

/// Draws these tokens in turn, and then the stop token.
Tokens say(ScriptedModel& model, const Tokens& tokens) {
  return model.run(DecoderKind::autoregressive, [&](const Question& question) {
    return answer(question.step < std::ssize(tokens) ? tokens[question.step] : ScriptedModel::kStop);
  });
}

void allow_thinking(ScriptedModel& model, int budget) {
  model.task.options.thinking_budget = budget;
  model.task.thinking = {{kOpen}, {kClose}, {kBreak}, {ScriptedModel::kStop}};
}

TEST(Autoregressive, FeedsEachDrawBackAndCountsTheStopToken) {
  ScriptedModel model;
  EXPECT_EQ(say(model, {20, 21}), (Tokens{20, 21, 1}));
  EXPECT_EQ(model.reply->finish_reason(), FinishReason::stop);
  EXPECT_EQ(model.cache, (Tokens{10, 11, 12, 20, 21}));
  ASSERT_EQ(model.steps.size(), 3);
  EXPECT_EQ(model.steps[0][0].queries[0].row, 2);
  EXPECT_EQ(model.steps[2][0].tokens, Tokens{21});
}

TEST(Autoregressive, EndsAtTheLimitButPrefersAStopThere) {
  ScriptedModel model;
  model.task.options.max_tokens = 2;
  EXPECT_EQ(say(model, {20, 21, 22}), (Tokens{20, 21}));
  EXPECT_EQ(model.reply->finish_reason(), FinishReason::length);
  say(model, {20});
  EXPECT_EQ(model.reply->finish_reason(), FinishReason::stop);
}

TEST(Autoregressive, EndsAtAStopString) {
  ScriptedModel model;
  model.stop_string_ends_at = 21;
  EXPECT_EQ(say(model, {20, 21, 22}), (Tokens{20, 21}));
  EXPECT_EQ(model.reply->finish_reason(), FinishReason::stop);
}

TEST(Autoregressive, OnlyReadsThePromptWhenNoTokenIsWanted) {
  ScriptedModel model;
  model.task.options.max_tokens = 0;
  EXPECT_EQ(say(model, {20}), Tokens{});
  EXPECT_EQ(model.cache, model.task.prompt);
  EXPECT_TRUE(model.queried_spans().empty());
}

TEST(Autoregressive, AppliesTheTemperatureAfterTheFilters) {
  ScriptedModel model;
  model.task.seed = 7;
  model.task.options.temperature = 0.5F;
  model.task.options.top_k = 3;
  model.task.options.top_p = 0.8F;
  model.task.options.min_p = 0.1F;
  say(model, {});
  const Sampling sampling = model.steps[0][0].queries[0].sampling;
  EXPECT_EQ(sampling.temperature, 1);
  EXPECT_EQ(sampling.draw_temperature, 0.5F);
  EXPECT_EQ(sampling.filters, (Filters{3, 0.8F, 0.1F}));
  EXPECT_EQ(sampling.seed, 7);
}

TEST(ThinkingBudget, ClosesABlockThatTheModelOpened) {
  ScriptedModel model;
  allow_thinking(model, 2);
  EXPECT_EQ(say(model, {20, kOpen, 21, 22, 23, 24}), (Tokens{20, kOpen, 21, 22, 23, kBreak, kClose, 24, 1}));
  EXPECT_EQ(model.steps[5][0].tokens, (Tokens{23, kBreak, kClose}));
}

TEST(ThinkingBudget, StartsCountingOnlyIfThePromptLeavesABlockOpen) {
  ScriptedModel model;
  allow_thinking(model, 0);
  model.task.prompt = {kOpen, 10, kClose, kOpen, 11};
  EXPECT_EQ(say(model, {20, 21}), (Tokens{20, kBreak, kClose, 21, 1}));
  model.task.prompt = {kOpen, 10, kClose, 11};
  EXPECT_EQ(say(model, {20, 21}), (Tokens{20, 21, 1}));
  model.task.prompt = {kOpen, 10, ScriptedModel::kStop, 11};
  EXPECT_EQ(say(model, {20, 21}), (Tokens{20, 21, 1})) << "that marker was in the user's turn";
}

TEST(ThinkingBudget, CarriesItsCountIntoASecondBlock) {
  ScriptedModel model;
  allow_thinking(model, 2);
  EXPECT_EQ(say(model, {kOpen, 20, 21, kClose, 22, kOpen, 23}),
            (Tokens{kOpen, 20, 21, kClose, 22, kOpen, 23, kBreak, kClose, 1}));
}

TEST(ThinkingBudget, MatchesAndForcesMarkersOfSeveralTokens) {
  ScriptedModel model;
  allow_thinking(model, 0);
  model.task.thinking = {{60, 62}, {61, 62}, {kBreak}};
  EXPECT_EQ(say(model, {62, 20, 60, 62, 21}), (Tokens{62, 20, 60, 62, 21, kBreak, 61, 62, 1}));
}

TEST(ThinkingBudget, NeverForcesPastTheLimit) {
  ScriptedModel model;
  allow_thinking(model, 0);
  model.task.options.max_tokens = 3;
  EXPECT_EQ(say(model, {kOpen, 20}), (Tokens{kOpen, 20, kBreak}));
}

int uses(const Tokens& history, int window, Token token) {
  const auto size = window == 0 ? std::ssize(history) : std::min<ptrdiff_t>(window, std::ssize(history));
  return static_cast<int>(std::count(history.end() - size, history.end(), token));
}

TEST(Penalties, EqualAFreshCountOfEachWindow) {
  constexpr Token kTokens = 12;
  std::mt19937 random(1);
  const GenerationOptions options{.logit_bias = {{3, -2}},
                                  .repetition_penalty = 1.5,
                                  .repetition_context_size = 4,
                                  .presence_penalty = 0.25,
                                  .presence_context_size = 0,
                                  .frequency_penalty = 2,
                                  .frequency_context_size = 9};
  Penalties penalties(options);
  Tokens history;
  for (int step = 0; step < 200; ++step) {
    for (auto more = 1 + random() % 3; more > 0; --more) history.push_back(static_cast<Token>(random() % kTokens));
    const auto adjustments = penalties.adjustments(history);
    ASSERT_TRUE(std::ranges::is_sorted(adjustments, std::less_equal{}, &Adjustment::token));
    std::map<Token, Adjustment> by_token;
    for (const Adjustment& adjustment : adjustments) by_token[adjustment.token] = adjustment;
    for (Token token = 0; token < kTokens; ++token) {
      ASSERT_EQ(by_token[token].bias, token == 3 ? -2 : 0);
      ASSERT_EQ(by_token[token].repetition, uses(history, 4, token) > 0 ? 1.5 : 1);
      ASSERT_EQ(by_token[token].penalty, (uses(history, 0, token) > 0 ? 0.25 : 0) + 2 * uses(history, 9, token));
    }
  }
}

}  // namespace
}  // namespace impasto::test
