#include "decode/commit_policy.hpp"

#include <random>

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "decode/scripted_model.hpp"
#include "support/errors.hpp"

namespace impasto::test {
namespace {

CommitPolicy policy_with(std::string_view key, double value) {
  return CommitPolicy(Config::parse(fmt::format(R"({{"{}": {}}})", key, value), "config.json"));
}

TEST(CommitPolicy, EntropyCountsOnlyBeyondThatOfACoin) {
  EXPECT_NEAR(failure_rate(0.5F, 0), 0.75, 1e-6);
  EXPECT_NEAR(failure_rate(0.5F, 0.69F), 0.75, 1e-6);
  EXPECT_NEAR(failure_rate(0.5F, 1.7917595F), 1 - 1.0 / 16, 1e-6) << "an excess of ln 3 divides the odds by 3";
  EXPECT_FLOAT_EQ(failure_rate(0, 1000), 1 - 1e-6F);
}

TEST(CommitPolicy, TheSumMustBeStrictlyBelowTheBudget) {
  const std::vector<RowSummary> rows(3, answer(7, 0.5F));  // each fails at exactly 0.75
  EXPECT_EQ(policy_with("commit_failure_budget", 1.5).decide(rows, rows, {}, {9}).length, 1);
  EXPECT_EQ(policy_with("commit_failure_budget", 1.501).decide(rows, rows, {}, {9}).length, 2);
  EXPECT_EQ(policy_with("jump_failure_budget", 1.5).decide(rows, rows, {.ponder = 63}, {9}).length, 1);
}

TEST(CommitPolicy, ProgressAtTheMinimumCounts) {
  const std::vector<RowSummary> rows(3, answer(7, 0.5F));
  EXPECT_EQ(policy_with("min_trajectory_progress", 0).decide(rows, rows, {3, 3}, {9}).clocks.stagnation, 0);
  EXPECT_EQ(CommitPolicy(Config()).decide(rows, rows, {3, 3}, {9}).clocks.stagnation, 4);
}

TEST(CommitPolicy, AlwaysCommitsWithinThePonderLimitAndTheReply) {
  std::mt19937 random(1);
  const CommitPolicy policy = policy_with("max_ponder_steps", 5);
  const std::vector<Token> stops = {0};
  std::vector<RowSummary> now(6);
  Clocks clocks;
  for (int step = 0, waited = 0; step < 2000; ++step) {
    const std::vector<RowSummary> before = now;
    for (RowSummary& row : now) row = answer(static_cast<Token>(random() % 5), static_cast<float>(random() % 9) / 8);
    const int remaining = static_cast<int>(1 + random() % 8);
    const Verdict verdict = policy.decide(now, before, clocks, {remaining, stops});
    waited = verdict.length > 0 ? 0 : waited + 1;
    clocks = verdict.clocks;
    ASSERT_LT(waited, 5);
    ASSERT_EQ(clocks.ponder, waited);
    ASSERT_LE(verdict.length, remaining);
    for (int i = 0; i + 1 < verdict.length; ++i) ASSERT_NE(now[i].draw.token, 0);
  }
}

TEST(CommitPolicy, RefusesBadSettingsByName) {
  for (const char* key :
       {"commit_failure_budget", "jump_failure_budget", "max_ponder_steps", "jump_on_no_progress_after"}) {
    EXPECT_TRUE(refuses([&] { policy_with(key, 0); }, {key}));
    EXPECT_TRUE(refuses([&] { policy_with(key, 1e99); }, {key}));
  }
  EXPECT_TRUE(refuses([] { policy_with("min_trajectory_progress", -0.1); }, {"min_trajectory_progress"}));
}

}  // namespace
}  // namespace impasto::test
