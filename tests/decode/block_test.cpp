#include <cmath>

#include <gtest/gtest.h>

#include "decode/scripted_model.hpp"
#include "support/errors.hpp"

namespace impasto::test {
namespace {

using Tokens = std::vector<Token>;

constexpr std::string_view kCanvasOf4 = R"({"canvas_length": 4})";
constexpr std::string_view kStopsEarly = R"({"stability_threshold": 1, "confidence_threshold": 0.005})";

RowSummary certain_count(const Question& question) { return answer(100 + question.offset); }

class Block : public testing::Test {
 protected:
  Block() { options.max_tokens = 4; }
  Tokens run(const std::function<RowSummary(const Question&)>& script) { return model.run(DecoderKind::block, script); }
  void configure(std::string_view generation) { model.facts.generation_config = Config::parse(generation, "file"); }

  ScriptedModel model{kCanvasOf4, kStopsEarly};
  GenerationOptions& options = model.task.options;
};

TEST_F(Block, EncodesEachCanvasInTheFirstPassOfTheNext) {
  options.max_tokens = 6;
  EXPECT_EQ(run(certain_count), (Tokens{100, 101, 102, 103, 104, 105}));
  EXPECT_EQ(model.reply->finish_reason(), FinishReason::length);
  EXPECT_EQ(model.block_ends, (std::vector{4, 6}));
  ASSERT_EQ(model.steps.size(), 5);
  ASSERT_EQ(model.steps[3].size(), 2);
  EXPECT_EQ(model.steps[3][0].blocks, Blocks::causal());
  const SeenSpan& canvas = model.steps[3][1];
  EXPECT_EQ(canvas.context, (Tokens{10, 11, 12, 100, 101, 102, 103}));
  EXPECT_EQ(canvas.blocks, Blocks::bidirectional(7));
  EXPECT_EQ(canvas.carry, std::vector<Carry>(4));
  EXPECT_EQ(model.steps[4][0].carry[2], Carry{.row = 2});

  const DecodeCounts& counts = model.reply->counts;
  EXPECT_EQ(std::tuple(counts.canvases, counts.canvas_tokens, counts.steps, counts.work_tokens),
            std::tuple(2, 8, 4, 16));
}

TEST_F(Block, DropsWhatFollowsAStopToken) {
  options.max_tokens = 100;
  EXPECT_EQ(run([](const Question& q) { return answer(q.offset == 1 ? ScriptedModel::kStop : 20); }), (Tokens{20, 1}));
  EXPECT_EQ(model.reply->finish_reason(), FinishReason::stop);
}

TEST_F(Block, SizesTheCanvasByWhatIsLeft) {
  model.facts.config = Config::parse(R"({"canvas_length": 16})", "file");
  const auto sizes = [&] {
    run(certain_count);
    std::vector<size_t> found;
    for (const SeenSpan& span : model.queried_spans()) {
      if (span.carry[0].row < 0) found.push_back(span.tokens.size());
    }
    return found;
  };
  options.max_tokens = 22;
  options.diffusion_min_canvas_length = 4;
  EXPECT_EQ(sizes(), (std::vector<size_t>{16, 6}));
  options.diffusion_max_canvas_length = 10;
  EXPECT_EQ(sizes(), (std::vector<size_t>{10, 10, 4}));
  options.diffusion_max_canvas_length = 99;
  options.diffusion_full_canvas = true;
  EXPECT_EQ(sizes(), (std::vector<size_t>{16, 16}));
}

TEST_F(Block, CoolsLinearlyAndPrefersNestedSettings) {
  configure(R"({"t_min": 9, "t_max": 9, "max_denoising_steps": 4,
                "linear_temperature_schedule_config": {"t_min": 0.2, "t_max": 1.0}})");
  options.temperature = 0.7F;
  run(certain_count);
  const std::vector<SeenSpan> spans = model.queried_spans();
  ASSERT_EQ(spans.size(), 4) << "without either threshold there is no early stop";
  for (int step = 0; step < 4; ++step) {
    EXPECT_FLOAT_EQ(spans[step].queries[0].sampling.temperature, 1.0F - 0.2F * step);
    EXPECT_EQ(spans[step].queries[0].sampling.draw_temperature, 0.7F);
  }
}

TEST_F(Block, KeepsDrawsWithinTheEntropyBoundAndForgetsThem) {
  options.max_denoising_steps = 3;
  const Tokens reply = run([](const Question& q) {
    const std::vector<std::vector<float>> entropies = {{0.06F, 5, 0.07F, 0.01F}, {5, 4, 6, 7}, {1, 1, 1, 1}};
    RowSummary summary = answer(100 * (q.step + 1) + q.row, 0.5F, entropies[q.step][q.row]);
    summary.draw.token += 50;
    return summary;
  });
  const std::vector<SeenSpan> spans = model.queried_spans();
  EXPECT_EQ(spans[1].tokens, (Tokens{150, spans[1].tokens[1], 152, 153}));
  EXPECT_NE(spans[1].tokens[1], 151);
  EXPECT_NE(spans[1].tokens[1], spans[0].tokens[1]) << "the noise is fresh";
  EXPECT_EQ(spans[2].tokens[1], 251) << "the least entropy always passes";
  EXPECT_NE(spans[2].tokens[0], 150);
  EXPECT_EQ(reply, (Tokens{300, 301, 302, 303})) << "the last argmax, not the draws";
}

TEST_F(Block, FreezesConfidentDrawsOrElseTheLikeliest) {
  options.diffusion_sampler = "confidence-threshold";
  const Tokens reply = run([](const Question& q) {
    const std::vector<std::vector<float>> confidences = {
        {0.9F, 0.1F, 0.2F, 0.95F}, {1, 0.3F, 0.3F, 0}, {0, 0, 0.1F, 0}};
    return answer(100 * (q.step + 1) + q.row, confidences.at(q.step)[q.row], 1);
  });
  const std::vector<SeenSpan> spans = model.queried_spans();
  ASSERT_EQ(spans.size(), 3);
  EXPECT_EQ(spans[2].tokens, (Tokens{100, 201, spans[2].tokens[2], 103}));
  EXPECT_EQ(reply, (Tokens{300, 301, 302, 303}));
}

TEST_F(Block, StopsEarlyOnlyWhenStableAndConfident) {
  const auto steps_for = [&](int settles_at, float entropy) {
    run([=](const Question& q) { return answer(100 + std::min(q.step, settles_at), 1, q.row == 3 ? entropy : 0); });
    return model.reply->counts.steps;
  };
  EXPECT_EQ(steps_for(0, 0.019F), 2);
  EXPECT_EQ(steps_for(3, 0), 5);
  EXPECT_EQ(steps_for(0, 0.021F), 48);
  configure(R"({"diffusion_stopping_config": {"stability_threshold": 3}})");
  EXPECT_EQ(steps_for(1, 0), 5);
  configure(R"({"stability_threshold": 0})");
  EXPECT_EQ(steps_for(9, 0), 1);
}

TEST_F(Block, StartsWarmAtEachCanvasOffset) {
  options.max_tokens = 8;
  options.decoder_input_ids = {20, 21, 22, 23, 24, 25};
  run(certain_count);
  const std::vector<SeenSpan> spans = model.queried_spans();
  EXPECT_EQ(spans[0].tokens, (Tokens{20, 21, 22, 23}));
  EXPECT_EQ(spans[1].tokens, (Tokens{100, 101, 102, 103})) << "they are not frozen";
  EXPECT_EQ(Tokens(spans[2].tokens.begin(), spans[2].tokens.begin() + 2), (Tokens{24, 25}));
}

TEST_F(Block, DrawsItsNoiseFromTheSeed) {
  const auto noise = [&](uint64_t seed) {
    model.task.seed = seed;
    run(certain_count);
    return model.queried_spans()[0].tokens;
  };
  EXPECT_EQ(noise(1), noise(1));
  EXPECT_NE(noise(1), noise(2));
}

TEST_F(Block, SendsDraftsAtTheIntervalWithoutChangingAnything) {
  options.max_denoising_steps = 7;
  const auto echo = [](const Question& q) {
    return answer(2 + q.span.tokens[(q.row + 1) % 4] % 900, 0.5F, 1.0F + q.row);
  };
  const Tokens plain = run(echo);
  EXPECT_TRUE(model.drafts.empty());

  options.diffusion_show_unmasking = true;
  options.diffusion_unmasking_interval = 3;
  EXPECT_EQ(run(echo), plain);
  std::vector<int> steps;
  steps.reserve(model.drafts.size());
  for (const auto& draft : model.drafts) steps.push_back(draft.step);
  EXPECT_EQ(steps, (std::vector{0, 1, 3, 6, 7}));
  EXPECT_FALSE(model.drafts[0].positions[0].is_shown);
  EXPECT_TRUE(model.drafts[4].positions[0].is_shown);
  EXPECT_FALSE(model.drafts[4].positions[1].is_shown);
  EXPECT_EQ(model.drafts[4].positions[0].token, plain[0]);
}

TEST_F(Block, KeepsATemplateAndBansStopTokensInItsHoles) {
  model.task.reply_template = {20, kHole, 21, kHole, kHole, 22, ScriptedModel::kStop};
  options.max_tokens = 7;
  EXPECT_EQ(run(certain_count), (Tokens{20, 101, 21, 103, 104, 22, 1}));
  const std::vector<SeenSpan> spans = model.queried_spans();
  EXPECT_EQ(spans[1].tokens[2], 21);
  EXPECT_EQ(spans[1].carry[2], Carry{.token = 21});
  ASSERT_EQ(spans[0].adjustments[1].size(), 1);
  EXPECT_TRUE(std::isinf(spans[0].adjustments[1][0].bias));
  EXPECT_TRUE(spans[2].adjustments[3].empty()) << "past the template the model may pad";
}

TEST_F(Block, RefusesSettingsThatContradictOrAreUnknown) {
  const auto start = [&] { run(certain_count); };
  options = {.threshold = 0.5F, .diffusion_sampler = "entropy-bound"};
  EXPECT_TRUE(refuses(start, {"threshold", "entropy-bound"}));
  options = {.diffusion_full_canvas = true, .diffusion_max_canvas_length = 2};
  EXPECT_TRUE(refuses(start, {"diffusion_full_canvas"}));
  options = {.diffusion_max_canvas_length = 2, .block_length = 3};
  EXPECT_TRUE(refuses(start, {"block_length"}));
  options = {};
  configure(R"({"sampler_config": {"_cls_name": "Other"}})");
  EXPECT_TRUE(refuses(start, {"_cls_name", "Other"}));
  configure(R"({"t_min": 2})");
  EXPECT_TRUE(refuses(start, {"t_min"}));
}

}  // namespace
}  // namespace impasto::test
