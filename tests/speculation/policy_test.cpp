#include <algorithm>
#include <functional>
#include <numeric>
#include <random>

#include <gtest/gtest.h>

#include "decode/speculation_lookup.hpp"
#include "decode/speculation_policy.hpp"

namespace impasto::test {
namespace {

using Tokens = std::vector<Token>;

Tokens counting(Token first, int count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

Tokens copy_of(const PromptLookup& lookup, int count) {
  Tokens drafts;
  lookup.copy(count, drafts);
  return drafts;
}

TEST(PromptLookup, CopiesWhatFollowedTheLongestMatch) {
  PromptLookup lookup(Tokens{1, 2, 3, 4, 5, 9, 3, 7, 7, 2, 3}, 100);
  EXPECT_EQ(copy_of(lookup, 3), (Tokens{4, 5, 9}));
  const std::span<const double> chances = lookup.chances(20);
  EXPECT_LT(chances.front(), 0.5);
  EXPECT_GT(chances.back(), 0.8);
}

TEST(PromptLookup, OffersNothingWithoutAMatchAndRepeatsAPeriod) {
  Tokens text = {1, 2, 3};
  PromptLookup lookup(text, 100);
  EXPECT_TRUE(lookup.chances(4).empty());
  text.push_back(2);
  lookup.follow(text);
  EXPECT_EQ(copy_of(lookup, 5), (Tokens{3, 2, 3, 2, 3}));
}

TEST(PromptLookup, ResumesACopyAfterAnEdit) {
  Tokens text = counting(100, 40);
  text.insert(text.end(), {121, 7, 8});
  PromptLookup lookup(text, 100);
  for (const Tokens& part : {counting(100, 20), Tokens{5, 6, 121}}) text.insert(text.end(), part.begin(), part.end());
  lookup.follow(text);
  EXPECT_EQ(copy_of(lookup, 2), (Tokens{122, 123})) << "not what followed the nearer 121";
}

/// A machine whose clock moves only by what its passes cost. A pass of one row takes a second.
struct Machine {
  double row_seconds = 0.1;
  double drafter_seconds = 0.1;
  double noise = 0.05;
  int prompt_tokens = 50;
  bool drafter_reads = false;

  PassCosts passes{0.15};
  DrafterCost drafter{0.1};
  std::mt19937 random{1};
  double clock = 0;
  std::vector<int> rounds;  // the drafts of each step

  double chance() { return std::uniform_real_distribution()(random); }
  double pass_seconds(int rows) const { return 1 + row_seconds * (rows - 1); }
  double spend(double seconds) {
    clock += seconds;
    return seconds * (1 + noise * (2 * chance() - 1));
  }
  double speedup(int tokens) const { return (pass_seconds(prompt_tokens) + tokens) / clock; }

  void run_drafter(DraftPolicy& policy, const DraftPlan& plan, const DraftSituation& now) {
    drafter.record(spend(plan.drafts * drafter_seconds) / plan.drafts / passes.unit_seconds());
    const int read = std::min(now.unread, plan.most_unread);
    spend(read * drafter_seconds * row_seconds);
    policy.charge_reading(read, now);
  }

  /// Returns the speedup of a reply whose drafter is right about token i with the chance `skill(i)`.
  double draft(int tokens, const std::function<double(int)>& skill, const DraftSettings& settings = {0, 7}) {
    DraftPolicy policy(settings, passes, &drafter);
    policy.add_prompt_seconds(spend(pass_seconds(prompt_tokens)));
    int unread = prompt_tokens;
    for (int written = 0; written < tokens;) {
      const DraftSituation now{.room = tokens - written - 1,
                               .has_drafter = true,
                               .unread = drafter_reads ? unread : 0,
                               .tokens_left = tokens - written};
      const DraftPlan plan = policy.plan(now);
      if (plan.drafts > 0 && !settings.always) run_drafter(policy, plan, now);
      int accepted = 0;
      while (accepted < plan.drafts && chance() < skill(written)) ++accepted;
      unread = plan.drafts > 0 ? 0 : unread + 1;
      written += check(policy, plan, accepted);
    }
    return speedup(tokens);
  }

  /// The same by prompt lookup.
  double copy(const Tokens& prompt, const Tokens& reply) {
    prompt_tokens = static_cast<int>(prompt.size());
    DraftPolicy policy({31, 0}, passes, nullptr);
    policy.add_prompt_seconds(spend(pass_seconds(prompt_tokens)));
    PromptLookup lookup(prompt, 1000);
    Tokens text = prompt;
    for (std::span<const Token> left = reply; !left.empty();) {
      lookup.follow(text);
      const DraftPlan plan =
          policy.plan({.room = static_cast<int>(left.size()) - 1, .copy_chances = lookup.chances(31)});
      const Tokens drafts = plan.drafts > 0 ? copy_of(lookup, plan.drafts) : Tokens{};
      const int written = check(policy, plan, static_cast<int>(std::ranges::mismatch(left, drafts).in1 - left.begin()));
      text.insert(text.end(), left.begin(), left.begin() + written);
      left = left.subspan(written);
    }
    return speedup(static_cast<int>(reply.size()));
  }

  int check(DraftPolicy& policy, const DraftPlan& plan, int accepted) {
    passes.record(plan.drafts + 1, spend(pass_seconds(plan.drafts + 1)));
    policy.settle(accepted);
    rounds.push_back(plan.drafts);
    return accepted + 1;
  }
};

TEST(DraftPolicy, AUselessDrafterCostsUnderFivePercentFromTheFirstTokenOn) {
  for (const int tokens : {2, 5, 10, 30, 100, 1000}) {
    for (const double row_seconds : {0.01, 0.1, 0.2}) {
      for (const bool reads : {false, true}) {
        Machine machine{.row_seconds = row_seconds, .drafter_reads = reads};
        EXPECT_GT(machine.draft(tokens, [](int) { return 0; }), 1 / 1.05)
            << tokens << " " << row_seconds << " " << reads;
      }
    }
  }
}

TEST(DraftPolicy, StopsOnceItHasMeasuredThatEvenGoodDraftsLoseTime) {
  Machine machine{.row_seconds = 0.9, .drafter_seconds = 0.5};
  EXPECT_GT(machine.draft(1000, [](int) { return 0.7; }), 1 / 1.05);
}

TEST(DraftPolicy, AGoodDrafterGetsLongerBlocksThanAFairOne) {
  const auto mean_block = [](double skill, double least_speedup) {
    Machine machine{.row_seconds = 0.02};
    EXPECT_GT(machine.draft(600, [&](int) { return skill; }), least_speedup);
    return std::reduce(machine.rounds.begin(), machine.rounds.end(), 0.0) / static_cast<double>(machine.rounds.size());
  };
  EXPECT_GT(mean_block(0.9, 2.5), 5);
  EXPECT_LT(mean_block(0.5, 1.25), 3);
}

TEST(DraftPolicy, ComesBackOnWhenTheTextGetsEasier) {
  Machine machine{.drafter_reads = true};
  EXPECT_GT(machine.draft(1000, [](int written) { return written < 400 ? 0 : 0.95; }), 1.4);
  EXPECT_GT(std::count(machine.rounds.begin(), machine.rounds.begin() + 400, 0), 320);
}

TEST(DraftPolicy, AlwaysMeansAWholeBlockWhateverItCosts) {
  Machine machine;
  machine.draft(10, [](int) { return 0; }, {.most_drafts = 4, .always = true});
  EXPECT_EQ(machine.rounds, (std::vector{4, 4, 4, 4, 4, 4, 3, 2, 1, 0}));
}

TEST(DraftPolicy, DraftsLessInAFullBatch) {
  PassCosts passes(0.02);
  passes.record(1, 1);
  const DrafterCost drafter(0.05);
  const auto drafts_among = [&](int replies) {
    DraftPolicy policy({0, 15}, passes, &drafter);
    policy.add_prompt_seconds(1000);
    return policy.plan({.room = 63, .replies = replies, .rows = replies, .has_drafter = true, .tokens_left = 99})
        .drafts;
  };
  EXPECT_GT(drafts_among(1), drafts_among(32));
  EXPECT_EQ(drafts_among(256), 0);
}

TEST(DraftPolicy, LookupSpeedsUpAnEditAndSparesOtherText) {
  const Tokens prompt = counting(0, 300);
  Tokens edited = prompt;
  for (size_t index = 25; index < edited.size(); index += 25) edited[index] = 999;
  EXPECT_GT(Machine().copy(prompt, edited), 2);

  for (const unsigned words : {3, 10, 100}) {
    Machine machine;
    Tokens chatter(300);
    for (Token& token : chatter) token = static_cast<Token>(machine.random() % words);
    EXPECT_GT(machine.copy({1, 2}, chatter), 1 / 1.05) << words;
  }
}

TEST(PassCosts, LearnsTheCurveThoughTheMachineSlowsDownAndStalls) {
  const auto truth = [](int rows) { return 1 + 0.3 * std::max(0, rows - 4); };
  PassCosts costs(0.15);
  std::mt19937 random(1);
  for (int pass = 0; pass < 600; ++pass) {
    const int rows = 1 << (random() % 5);
    costs.record(rows, truth(rows) * (1 + pass / 200.0) * (pass % 50 == 49 ? 20 : 1));
  }
  for (const int rows : {2, 4, 8, 16}) EXPECT_NEAR(costs.of(rows) / truth(rows), 1, 0.12) << rows;
}

TEST(PassCosts, IgnoresTheWarmUpsOfEachSize) {
  PassCosts costs(0.02, 2);
  for (const int rows : {1, 1, 1, 8, 8}) costs.record(rows, rows == 1 ? 1 : 10);
  EXPECT_DOUBLE_EQ(costs.unit_seconds(), 1);
  EXPECT_NEAR(costs.of(8), 1.14, 1e-9);
}

}  // namespace
}  // namespace impasto::test
