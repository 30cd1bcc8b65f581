#include <cmath>

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "decode/noise_canvas.hpp"
#include "decode/scripted_model.hpp"
#include "support/errors.hpp"

namespace impasto::test {
namespace {

using Tokens = std::vector<Token>;
using Script = std::function<RowSummary(const Question&)>;

constexpr Token kMask = ScriptedModel::kMask;
constexpr Token kStop = ScriptedModel::kStop;

/// It draws 200 + offset, but its argmax is 300 + offset.
RowSummary unsure(const Question& q) {
  return {.argmax = {300 + q.offset, 0.3F}, .draw = {200 + q.offset, 0.1F}, .entropy = 3};
}

/// Certain of 100 + offset on the first `count` rows of the canvas.
Script sure_of_first(int count) {
  return [count](const Question& q) { return q.row < count ? answer(100 + q.offset) : unsure(q); };
}

class Rolling : public testing::Test {
 protected:
  Rolling() {
    model.facts.model_type = "modilify_mk1";
    options.max_tokens = 6;
  }
  Tokens run(const Script& script) { return model.run(DecoderKind::rolling, script); }
  void configure(std::string_view keys) {
    model.facts.config = Config::parse(fmt::format(R"({{"canvas_length": 4, {}}})", keys), "config.json");
  }
  const DecodeCounts& counts() const { return model.reply->counts; }
  SeenSpan canvas(int step) const { return model.steps.at(step + 1).back(); }
  Token noise(int position, int step) const { return noise_token(model.task, position, step); }
  testing::AssertionResult is_refused(std::initializer_list<std::string_view> phrases) {
    return refuses([&] { run(unsure); }, phrases);
  }

  ScriptedModel model{R"({"canvas_length": 4})"};
  GenerationOptions& options = model.task.options;
};

TEST_F(Rolling, EncodesEachCommitInThePassOfTheNextStep) {
  EXPECT_EQ(run(sure_of_first(2)), (Tokens{100, 101, 102, 103, 104, 105}));
  ASSERT_EQ(model.steps.size(), 4);
  EXPECT_EQ(canvas(0).tokens, (Tokens{noise(3, 0), noise(4, 0), noise(5, 0), noise(6, 0)}));
  EXPECT_EQ(canvas(0).carry, std::vector<Carry>(4));

  ASSERT_EQ(model.steps[2].size(), 2);
  EXPECT_EQ(model.steps[2][0].blocks, Blocks::causal());
  EXPECT_EQ(canvas(1).context, (Tokens{10, 11, 12, 100, 101}));
  EXPECT_EQ(canvas(1).blocks, Blocks::bidirectional(5));
  EXPECT_FALSE(canvas(1).keep);
  EXPECT_EQ(canvas(1).tokens, (Tokens{202, 203, noise(7, 1), noise(8, 1)}));
  EXPECT_EQ(canvas(1).carry, (std::vector<Carry>{{2}, {3}, {}, {}}));
  EXPECT_EQ(canvas(2).tokens.size(), 4) << "the canvas reaches past max_tokens";

  EXPECT_EQ(std::tuple(counts().steps, counts().commits, counts().jumps, counts().work_tokens, counts().canvas_tokens),
            std::tuple(3, 3, 0, 12, 8));
  EXPECT_EQ(counts().stop_reason, "max_new_tokens");
  EXPECT_EQ(model.reply->finish_reason(), FinishReason::length);
}

TEST_F(Rolling, JumpsToTheArgmaxWhenItStagnates) {
  configure(R"("jump_on_no_progress_after": 3)");
  options.max_tokens = 3;
  EXPECT_EQ(run(unsure), (Tokens{300, 301, 302}));
  EXPECT_EQ(model.steps[2].size(), 1) << "a wait encodes nothing";
  EXPECT_EQ(canvas(2).tokens, (Tokens{200, 201, 202, 203}));
  EXPECT_EQ(canvas(3).tokens, (Tokens{302, 303, noise(7, 3), noise(8, 3)}));
  EXPECT_FLOAT_EQ(canvas(3).features[0], 0.1F) << "the confidence is still the draw's";
  EXPECT_EQ(std::tuple(counts().steps, counts().commits, counts().jumps), std::tuple(6, 2, 2));
}

TEST_F(Rolling, DescribesEachPositionToTheLatentModule) {
  run([](const Question& q) { return q.step == 0 ? answer(7, 0.2F, 5) : answer(7, q.step == 1 ? 0.1F : 1, 0.25F); });
  const auto expect_row = [&](int step, int row, const std::vector<float>& expected) {
    ASSERT_EQ(canvas(step).features.size(), 44);
    for (int i = 0; i < 11; ++i)
      EXPECT_NEAR(canvas(step).features[row * 11 + i], expected[i], 1e-5) << step << ' ' << i;
  };
  const auto ln = [](float x) { return std::log(x); };
  const float fall = ln(1 + ln(1000) - 5);
  expect_row(0, 0, {0, ln(1 + ln(1000)), 0, -1, 0, 0, 0, 0, 0, 0, 0});
  expect_row(1, 3, {0.2F, ln(6), ln(2), 1, 1, 0.2F, -fall, ln(2), ln(2), 0.2F * std::exp(-5.0F), 0.2F + fall});
  expect_row(2, 1, {0.1F, ln(1.25F), ln(3), -1.0F / 3, 0, -0.1F, -ln(5.75F), ln(3), 0, 0.07788F, ln(5.75F)});
}

TEST_F(Rolling, NamesWhatEndedTheReply) {
  const auto ending_at = [&](Token token) {
    const Tokens tokens = run([=](const Question& q) { return answer(q.offset == 1 ? token : 20); });
    EXPECT_EQ(model.reply->finish_reason(), FinishReason::stop);
    return std::pair(tokens, std::string(counts().stop_reason));
  };
  EXPECT_EQ(ending_at(kStop), std::pair(Tokens{20, kStop}, std::string("eos")));
  model.stop_tokens.push_back(106);
  options.max_tokens = 2;
  EXPECT_EQ(ending_at(106), std::pair(Tokens{20, 106}, std::string("turn_end")));
  model.stop_string_ends_at = 50;
  EXPECT_EQ(ending_at(50), std::pair(Tokens{20, 50}, std::string("stop_string")));
}

TEST_F(Rolling, AStepLimitDropsTheCanvas) {
  options.max_denoising_steps = 2;
  EXPECT_EQ(run(sure_of_first(1)), (Tokens{100, 101}));
  EXPECT_EQ(counts().stop_reason, "max_denoising_steps");
  EXPECT_EQ(model.reply->finish_reason(), FinishReason::length);
  run(sure_of_first(3));
  EXPECT_EQ(counts().stop_reason, "max_new_tokens");
}

TEST_F(Rolling, TheWatchdogEndsAReplyThatCannotJump) {
  configure(R"("jump_failure_budget": 0.1, "max_ponder_steps": 3)");
  EXPECT_EQ(run(unsure), Tokens{});
  EXPECT_EQ(std::tuple(counts().steps, counts().jumps), std::tuple(18, 0));
  EXPECT_EQ(counts().stop_reason, "episode_watchdog");
}

TEST_F(Rolling, TemperatureZeroKeepsTheCheckpointsStatistics) {
  const auto temperatures = [&] {
    run(sure_of_first(2));
    const Sampling sampling = canvas(1).queries[0].sampling;
    EXPECT_EQ(sampling.step, 1);
    return std::pair(sampling.temperature, sampling.draw_temperature);
  };
  EXPECT_EQ(temperatures(), std::pair(0.8F, 1.0F));
  configure(R"("denoise_temperature": 0.5)");
  EXPECT_EQ(temperatures(), std::pair(0.5F, 1.0F));
  options.temperature = 0;
  EXPECT_EQ(temperatures(), std::pair(0.5F, 0.0F));
  options.temperature = 2;
  EXPECT_EQ(temperatures(), std::pair(2.0F, 1.0F));
}

TEST_F(Rolling, KeepsATemplateThroughWaitsAndJumps) {
  model.task.reply_template = {40, kHole, 42, 43, kHole, kStop};
  options.logit_bias = {{5, 2}};
  EXPECT_EQ(run(unsure), (Tokens{40, 301, 42, 43, 304, kStop}));
  EXPECT_EQ(canvas(0).tokens, (Tokens{40, noise(4, 0), 42, 43}));
  const std::vector<Adjustment> in_hole = canvas(0).adjustments[1];
  ASSERT_EQ(in_hole.size(), 2);
  EXPECT_EQ(std::pair(in_hole[0].token, in_hole[0].bias), std::pair(kStop, -INFINITY));
  EXPECT_EQ(std::pair(in_hole[1].token, in_hole[1].bias), std::pair(5, 2.0F));
}

TEST_F(Rolling, DraftsFollowTheCommit) {
  options.diffusion_show_unmasking = true;
  options.diffusion_unmasking_interval = 2;
  EXPECT_EQ(run(sure_of_first(1)), (Tokens{100, 101, 102, 103, 104, 105}));
  std::vector<int> steps;
  steps.reserve(model.drafts.size());
  for (const auto& draft : model.drafts) steps.push_back(draft.step);
  EXPECT_EQ(steps, (std::vector{0, 1, 2, 4}));
  EXPECT_FALSE(model.drafts[0].positions[0].is_shown);
  const std::vector<DraftPosition>& shown = model.drafts[1].positions;
  EXPECT_EQ(std::tuple(shown[0].token, shown[0].confidence, shown[0].is_shown), std::tuple(201, 0.1F, true));
  EXPECT_FALSE(shown[3].is_shown);
}

TEST_F(Rolling, TheCanvasCanBeCappedButNotStretched) {
  for (const int cap : {1, 3, 9}) {
    options.diffusion_max_canvas_length = cap;
    EXPECT_EQ(run(sure_of_first(4)).size(), 6);
    EXPECT_EQ(canvas(0).tokens.size(), std::min(cap, 4));
    EXPECT_EQ(canvas(0).features[3], -1);
  }
}

TEST_F(Rolling, ABenchmarkFixesTheCommitLength) {
  model.stop_tokens.clear();
  model.task.commit_tokens = 3;
  EXPECT_EQ(run([](const Question&) { return answer(106, 0.01F); }), Tokens(6, 106));
  EXPECT_EQ(counts().steps, 2);
  model.task.commit_tokens = 5;
  EXPECT_TRUE(is_refused({"commit-tokens", "4"}));
}

TEST_F(Rolling, RefusesWhatDoesNotApply) {
  configure(R"("denoise_temperature": 0)");
  EXPECT_TRUE(is_refused({"denoise_temperature"}));
  options.threshold = 0.5F;
  EXPECT_TRUE(is_refused({"threshold", "modilify_mk1"}));
}

TEST_F(Rolling, DiffusionGemmaRenoisesWhatItsSamplerRejects) {
  model.facts.model_type = "diffusion_gemma";
  model.facts.config = Config::parse(R"({"canvas_length": 6})", "config.json");
  model.task.reply_template = {kHole, kHole, kHole, kHole, 44, kStop};
  run([](const Question& q) {
    if (q.step > 0 || q.row == 0) return answer(100 + q.offset);
    return q.row == 2 ? answer(77, 0.8F, 0.5F) : unsure(q);
  });
  EXPECT_EQ(canvas(1).tokens, (Tokens{noise(4, 1), 77, noise(6, 1), 44, kStop, noise(9, 1)}));
  EXPECT_EQ(canvas(1).carry, (std::vector<Carry>{{1}, {2}, {3}, {.token = 44}, {.token = kStop}, {}}));
  EXPECT_TRUE(canvas(1).features.empty());
}

class RollingMasked : public Rolling {
 protected:
  RollingMasked() {
    model.facts.model_type = "a2d-qwen3";
    options.block_length = 4;
  }
};

TEST_F(RollingMasked, EmitsEarlyButMovesByWholeBlocks) {
  std::vector<int> emitted;
  const Tokens tokens = run([&](const Question& q) {
    if (q.row == 3) emitted.push_back(model.reply->size());
    return answer(100 + q.offset, 0.5F - 0.1F * static_cast<float>(q.row));
  });
  EXPECT_EQ(tokens, (Tokens{100, 101, 102, 103, 104, 105}));
  EXPECT_EQ(emitted, (std::vector{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(canvas(2).tokens, (Tokens{100, 101, kMask, kMask}));
  EXPECT_EQ(canvas(2).queries.size(), 2);
  EXPECT_TRUE(canvas(2).carry.empty());
  EXPECT_EQ(canvas(2).adjustments[0].at(0).token, kMask);
  EXPECT_EQ(canvas(2).adjustments[0].at(0).bias, -INFINITY);
  EXPECT_EQ(model.steps[5][0].tokens, (Tokens{100, 101, 102, 103}));
  EXPECT_EQ(model.steps[5][0].blocks, (Blocks{4, 3}));
  EXPECT_EQ(canvas(4).tokens, Tokens(4, kMask));
}

TEST_F(RollingMasked, RevealsBehindAnUnsureFrontAndKeepsIt) {
  options.threshold = 0.7F;
  const Tokens tokens = run([](const Question& q) { return answer(100 * (q.step + 1), q.row < 2 ? 0.2F : 0.75F); });
  EXPECT_EQ(canvas(1).tokens, (Tokens{kMask, kMask, 100, 100}));
  EXPECT_EQ(Tokens(tokens.begin(), tokens.begin() + 4), (Tokens{200, 300, 100, 100}));
  EXPECT_EQ(canvas(0).queries[0].sampling.draw_temperature, 0);
}

TEST_F(RollingMasked, AnAlignedBlockSharesThePromptsTail) {
  model.facts.model_type = "sdar";
  options.block_length = 2;
  options.max_tokens = 3;
  EXPECT_EQ(run(sure_of_first(2)), (Tokens{100, 101, 102}));
  EXPECT_EQ(canvas(0).context, (Tokens{10, 11}));
  EXPECT_EQ(canvas(0).tokens, (Tokens{12, kMask}));
  EXPECT_EQ(canvas(1).context, (Tokens{10, 11, 12, 100}));
  EXPECT_EQ(canvas(0).queries[0].sampling.draw_temperature, 1);

  options.block_length = 8;
  EXPECT_EQ(run(sure_of_first(8)), (Tokens{100, 101, 102}));
  EXPECT_TRUE(model.steps[0].empty());
}

TEST_F(RollingMasked, RefusesWhatCannotRoll) {
  options.diffusion_max_canvas_length = 3;
  EXPECT_TRUE(is_refused({"diffusion_max_canvas_length", "block_length"}));
  model.facts.model_type = "llada";
  EXPECT_TRUE(is_refused({"rolling", "bidirectional mdlm"}));
  model.facts.model_type = "nemotron_labs_diffusion";
  EXPECT_TRUE(is_refused({"rolling", "block-causal"}));
}

}  // namespace
}  // namespace impasto::test
