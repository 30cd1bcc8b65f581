#include <random>

#include <gtest/gtest.h>

#include "decode/penalties.hpp"
#include "decode/speculation.hpp"
#include "decode/spelling_model.hpp"

namespace impasto::test {
namespace {

using Tokens = std::vector<Token>;

/// Writes `text` whatever came before, and then the stop token.
auto reciting(const Tokens& text) {
  return [text](const Question& question) {
    return answer(question.offset + 1 < std::ssize(text) ? text[question.offset + 1] : ScriptedModel::kStop);
  };
}

/// Drafts up to four tokens of `guess`, from the place that the reply has reached.
void draft_from(ScriptedModel& model, DraftExchange& exchange, const Tokens& guess) {
  model.task.drafts = &exchange;
  model.between_steps = [&model, &exchange, guess] {
    for (int index = model.reply->size(); index < std::min<int>(model.reply->size() + 4, guess.size()); ++index) {
      exchange.drafts.push_back(guess[index]);
    }
  };
}

TEST(Verification, KeepsTheRightDraftsAndOneTokenMore) {
  ScriptedModel model;
  DraftExchange exchange;
  draft_from(model, exchange, {20, 21, 22, 99, 24, 25, 26, 27});
  EXPECT_EQ(model.run(DecoderKind::autoregressive, reciting({20, 21, 22, 23, 24, 25, 26, 27, 28})),
            (Tokens{20, 21, 22, 23, 24, 25, 26, 27, 28, 1}));
  ASSERT_EQ(model.steps.size(), 4);
  EXPECT_EQ(model.steps[1][0].tokens, (Tokens{20, 21, 22, 99, 24}));
  EXPECT_EQ(model.steps[2][0].context, (Tokens{10, 11, 12, 20, 21, 22}));
  EXPECT_EQ(model.steps[2][0].tokens, (Tokens{23, 24, 25, 26, 27}));
  const SpeculationStatistics counts = model.reply->counts.speculation.value();
  EXPECT_EQ((std::array{counts.rounds, counts.drafted, counts.accepted, counts.plain_steps}), (std::array{2, 8, 6, 1}));
}

TEST(Verification, EndsInTheMiddleOfARound) {
  const Tokens text = {20, 21, 22, 23, 24, 25};
  ScriptedModel model;
  DraftExchange exchange;
  draft_from(model, exchange, text);
  model.stop_string_ends_at = 22;
  EXPECT_EQ(model.run(DecoderKind::autoregressive, reciting(text)), (Tokens{20, 21, 22}));
  EXPECT_EQ(exchange.accepted, 1);

  exchange = {};
  model.stop_string_ends_at.reset();
  model.task.options.max_tokens = 4;
  EXPECT_EQ(model.run(DecoderKind::autoregressive, reciting(text)), (Tokens{20, 21, 22, 23}));
  EXPECT_EQ(model.steps[1][0].tokens, (Tokens{20, 21, 22})) << "no row for a token that cannot be written";
}

TEST(Verification, TheThinkingBudgetCountsEveryTokenOfARound) {
  const Tokens text = {50, 20, 21, 22, 23, 24, 25, 26};
  ScriptedModel model;
  DraftExchange exchange;
  draft_from(model, exchange, text);
  model.task.options.thinking_budget = 1;
  model.task.thinking = {{50}, {51}, {52}, {ScriptedModel::kStop}};
  EXPECT_EQ(model.run(DecoderKind::autoregressive, reciting(text)), (Tokens{50, 20, 21, 52, 51, 24, 25, 26, 1}));
  EXPECT_EQ(model.steps[2][0].tokens, (Tokens{21, 52, 51, 24, 25, 26}));
}

TEST(Verification, LeavesOutTheDraftsThatAConstraintForbids) {
  SpellingModel model(writer_named("autoregressive"));
  DraftExchange exchange;
  draft_from(model, exchange, {'a', 'b', 'x', 'a', 'b', 'a'});
  model.constrain(grammar::Grammar::regex("[ab]+"));
  EXPECT_EQ(model.write(reciting({'a', 'b', 'b', 'a', 'x', 'a'})), "abba");
  EXPECT_EQ(model.steps[1][0].tokens, (Tokens{'a', 'b'}));
  EXPECT_EQ(model.steps[2][0].tokens, (Tokens{'b', 'a', 'b', 'a'}));
}

TEST(Verification, EachRowHasThePenaltiesOfItsOwnHistory) {
  const GenerationOptions options{.logit_bias = {{2, 1.0F}},
                                  .repetition_penalty = 2,
                                  .repetition_context_size = 3,
                                  .frequency_penalty = 1,
                                  .frequency_context_size = 0};
  const auto flatten = [](std::span<const Adjustment> list) {
    std::vector<float> all;
    for (const Adjustment& each : list)
      all.insert(all.end(), {1.0F * each.token, each.bias, each.repetition, each.penalty});
    return all;
  };
  std::mt19937 random(1);
  Penalties penalties(options);
  Tokens history;
  for (int step = 0; step < 30; ++step) {
    history.push_back(static_cast<Token>(random() % 6));
    Tokens guesses(random() % 6);
    for (Token& guess : guesses) guess = static_cast<Token>(random() % 8);
    const std::span<const Adjustment> first = penalties.adjustments(history);
    const auto ahead = penalties.adjustments_after(guesses);
    Tokens longer = history;
    EXPECT_EQ(flatten(first), flatten(Penalties(options).adjustments(longer)));
    for (size_t index = 0; index < guesses.size(); ++index) {
      longer.push_back(guesses[index]);
      EXPECT_EQ(flatten(ahead[index]), flatten(Penalties(options).adjustments(longer)));
    }
  }
}

}  // namespace
}  // namespace impasto::test
