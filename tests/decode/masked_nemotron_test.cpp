#include "decode/masked_fixture.hpp"
#include "models/nemotron_canvas.hpp"

namespace impasto::test {
namespace {

using Role = NemotronCanvas::Role;

class Nemotron : public MaskedFixture {
 protected:
  Nemotron() : MaskedFixture("nemotron_labs_diffusion", 7) {}

  /// The block after the first step, given the confidences of its six masks.
  std::string after_one_step(const std::string& sampler, std::vector<float> confidences) {
    options.sampler = sampler;
    confidences.insert(confidences.begin(), 0);
    return passes(counting(confidences)).substr(8, 7);
  }
};

TEST_F(Nemotron, TakesEachBlocksFirstTokenFromACausalPass) {
  options.block_length = 3;
  EXPECT_EQ(run(counting()), count_to(7));
  EXPECT_EQ(passes(), "x__ xx_ x__ xx_");
  EXPECT_EQ(model.block_ends, (std::vector{3, 6, 7}));
  ASSERT_EQ(model.steps[3].size(), 1);
  const SeenSpan& commit = model.steps[3][0];
  EXPECT_EQ(std::tuple(commit.tokens, commit.blocks, commit.keep), std::tuple(count_to(3), Blocks::causal(), true));
  ASSERT_EQ(commit.queries.size(), 1);
  EXPECT_EQ(commit.queries[0].row, 2);
}

TEST_F(Nemotron, EndsAtOnceOnAFirstTokenThatStops) {
  EXPECT_EQ(run([](const Question&) { return answer(kStop); }), Tokens{kStop});
  EXPECT_EQ(model.steps.size(), 1);
}

TEST_F(Nemotron, FillsEverythingOnTheLastStep) {
  options.max_denoising_steps = 3;
  EXPECT_EQ(passes(counting()), "x______ xx_____ xxx____");
  options.threshold = 1;
  EXPECT_EQ(passes(counting({1, 1, 1, 1, 1, 1, 1})), "x______ xxx____ xxxxx__");
}

TEST_F(Nemotron, Samplers) {
  const std::vector<float> falling = {0.99F, 0.95F, 0.9F, 0.65F, 0.64F, 0.1F};
  EXPECT_EQ(after_one_step("", falling), "xxxx___");
  EXPECT_EQ(after_one_step("cumulative_error", falling), "xxx____");
  EXPECT_EQ(after_one_step("confidence_threshold_ref", falling), "xxxx___");
  EXPECT_EQ(after_one_step("confidence_threshold_bound", falling), "xxxxx__");  // the bars are 0.6 and 0.67
  EXPECT_EQ(after_one_step("confidence_threshold_bound", {0.44F, 0.44F}), "xx_____");
  options.min_threshold = 0.4F;
  EXPECT_EQ(after_one_step("confidence_threshold_bound", {0.44F, 0.44F}), "xxx____");
  options.max_transfer_per_step = 2;
  EXPECT_EQ(after_one_step("confidence_threshold_bound", falling), "xxx____");

  options = {.max_tokens = 7, .threshold = 0.5F};
  EXPECT_EQ(after_one_step("fixed", falling), "xx_____");
  EXPECT_EQ(after_one_step("confidence_threshold_ref", falling), "xxxx___");
  options.sampling_scaling_factor = 3;
  EXPECT_EQ(after_one_step("confidence_threshold_ref", falling), "xxxxxx_");
  options.sampling_scaling_factor.reset();
  options.num_to_transfer = 4;
  EXPECT_EQ(after_one_step("fixed", falling), "xxxxx__");
  EXPECT_EQ(after_one_step("fixed", {0.6F, 0.5F}), "xxx____");
}

TEST_F(Nemotron, RunsTheBlockCausallyFirstToMixWithIt) {
  options.ar_weight = 0.25F;
  run(counting());
  ASSERT_EQ(model.steps[1].size(), 2);
  const SeenSpan& causal = model.steps[1][0];
  const SeenSpan& mixed = model.steps[1][1];
  EXPECT_EQ(std::tuple(causal.tokens, causal.blocks, causal.keep), std::tuple(mixed.tokens, Blocks::causal(), false));
  EXPECT_EQ(NemotronCanvas::from(causal.features).role, Role::causal);
  EXPECT_EQ(NemotronCanvas::from(mixed.features).role, Role::mixed);
  EXPECT_EQ(NemotronCanvas::from(mixed.features).ar_weight, 0.25F);
}

class LinearSpeculation : public MaskedFixture {
 protected:
  LinearSpeculation() : MaskedFixture("nemotron_labs_diffusion", 100) {
    options.generation_mode = "linear_speculative";
  }

  /// The lengths of the windows, when drafts are right up to an offset.
  std::vector<size_t> windows(int first_wrong) {
    const auto script = [&](const Question& question) {
      return answer(question.span.keep || question.offset < first_wrong ? 100 + predicted(question) : 20);
    };
    EXPECT_EQ(run(script), count_to(options.max_tokens));
    std::vector<size_t> lengths;
    for (const SeenSpan& span : model.queried_spans()) {
      if (!span.keep) lengths.push_back(span.tokens.size());
    }
    return lengths;
  }
};

TEST_F(LinearSpeculation, DoublesTheWindowWhileDraftsHold) {
  EXPECT_EQ(windows(1000), (std::vector<size_t>{8, 16, 32, 32, 11}));
  EXPECT_EQ(model.block_ends, (std::vector{1, 9, 25, 57, 89, 100}));
  EXPECT_EQ(model.reply->counts.steps, 10);
  EXPECT_EQ(NemotronCanvas::from(model.steps[1][0].features).role, Role::draft);
  EXPECT_TRUE(model.steps[2][0].features.empty());
  options.block_length = 12;
  options.max_tokens = 33;
  EXPECT_EQ(windows(1000), (std::vector<size_t>{8, 12, 12}));
}

TEST_F(LinearSpeculation, HalvesItWhenAtMostHalfHolds) {
  std::vector<size_t> lengths = windows(44);  // 20 of the third window's 32
  lengths.resize(7);
  EXPECT_EQ(lengths, (std::vector<size_t>{8, 16, 32, 32, 16, 8, 8}));
}

TEST_F(LinearSpeculation, DropsRejectedTokensFromTheCache) {
  windows(3);
  EXPECT_EQ(model.steps[3][0].context, (Tokens{10, 11, 12, 100, 101, 102}));
  EXPECT_EQ(model.steps[3][0].tokens.front(), 103);
}

TEST_F(LinearSpeculation, StopsWithinAWindow) {
  EXPECT_EQ(run([&](const Question& q) { return answer(predicted(q) == 2 ? kStop : 20); }), (Tokens{20, 20, kStop}));
}

TEST_F(LinearSpeculation, ShowsTheDraft) {
  options.max_tokens = 4;
  options.diffusion_show_unmasking = true;
  windows(2);
  ASSERT_EQ(model.drafts.size(), 1);
  ASSERT_EQ(model.drafts[0].positions.size(), 2);
  EXPECT_EQ(model.drafts[0].positions[0].token, 101);
  EXPECT_EQ(model.drafts[0].positions[1].token, 20);
}

}  // namespace
}  // namespace impasto::test
