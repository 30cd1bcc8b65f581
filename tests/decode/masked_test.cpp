#include <algorithm>
#include <array>
#include <cmath>

#include "decode/masked_fixture.hpp"

namespace impasto::test {
namespace {

class Bd3lm : public MaskedFixture {
 protected:
  Bd3lm() : MaskedFixture("a2d-qwen3", 4) { options.block_length = 4; }
};

TEST_F(Bd3lm, StoresEachBlockInTheFirstPassOfTheNext) {
  options.max_tokens = 6;
  EXPECT_EQ(run(counting({1, 1, 1, 1, 1, 1})), count_to(6));
  EXPECT_EQ(passes(), "____ __");
  EXPECT_EQ(model.reply->finish_reason(), FinishReason::length);
  EXPECT_EQ(model.block_ends, (std::vector{4, 6}));
  ASSERT_EQ(model.steps.size(), 3);
  EXPECT_EQ(model.steps[0][0].blocks, (Blocks{4, 3}));
  ASSERT_EQ(model.steps[2].size(), 2);
  EXPECT_EQ(model.steps[2][0].blocks, (Blocks{4, 3}));
  EXPECT_EQ(model.steps[2][1].context, (Tokens{10, 11, 12, 100, 101, 102, 103}));
  EXPECT_EQ(model.steps[2][1].blocks, Blocks::bidirectional(7));

  const DecodeCounts& counts = model.reply->counts;
  EXPECT_EQ(std::tuple(counts.canvases, counts.canvas_tokens, counts.steps, counts.work_tokens),
            std::tuple(2, 6, 2, 6));
}

TEST_F(Bd3lm, FillsWhatIsAboveTheThresholdOrElseTheBest) {
  EXPECT_EQ(passes(counting({0.3F, 0.95F, 0.9F, 0.91F})), "____ _x_x _xxx");
  EXPECT_EQ(model.queried_spans()[1].queries.size(), 2);
  options.threshold = 1;
  EXPECT_EQ(passes(counting({1, 1, 1, 1})), "____ x___ xx__ xxx_");
}

TEST_F(Bd3lm, SharesATotalOfStepsAmongTheBlocks) {
  options.block_length = 5;
  options.max_tokens = 10;
  options.max_denoising_steps = 3;
  EXPECT_EQ(passes(counting()), "_____ xx___ _____ xx___");  // 2.5 rounds to 2
  options.max_denoising_steps = 2'000'000'000;
  run(counting());
  EXPECT_EQ(model.reply->counts.steps, 10);
}

TEST_F(Bd3lm, SpendsNoStepOnMasksAfterAStopToken) {
  options.max_tokens = 100;
  const Script script = [](const Question& q) { return q.offset == 1 ? answer(kStop) : answer(20, 0.5F); };
  EXPECT_EQ(run(script), (Tokens{20, kStop}));
  EXPECT_EQ(passes(), "____ _x__");
  EXPECT_EQ(model.reply->finish_reason(), FinishReason::stop);
}

TEST_F(Bd3lm, JudgesADrawWithoutTheTemperature) {
  options.temperature = 0.5F;
  options.top_k = 7;
  const auto filtered = [](const Question&) {
    RowSummary summary = answer(20, 0.5F);
    summary.draw.token = 21;
    summary.kept_mass = 0.5F;
    return summary;
  };
  EXPECT_EQ(run(filtered), Tokens(4, 21));
  EXPECT_EQ(passes(), "____ x___ xx__ xxx_");
  const Sampling first = model.queried_spans()[0].queries[0].sampling;
  EXPECT_EQ(std::tuple(first.temperature, first.draw_temperature, first.filters.top_k), std::tuple(1, 0.5F, 7));
  EXPECT_NE(first.step, model.queried_spans()[1].queries[0].sampling.step);
}

TEST_F(Bd3lm, ShowsDraftsAtTheInterval) {
  options.block_length = options.max_tokens = 5;
  run(counting());
  EXPECT_TRUE(model.drafts.empty());
  options.diffusion_show_unmasking = true;
  options.diffusion_unmasking_interval = 3;
  run(counting());
  std::vector<int> steps;
  for (const auto& draft : model.drafts) {
    steps.push_back(draft.step);
    EXPECT_EQ(draft.total_steps, 5);
    EXPECT_EQ(std::ranges::count(draft.positions, true, &DraftPosition::is_shown), draft.step);
  }
  EXPECT_EQ(steps, (std::vector{0, 1, 3, 5}));
}

class Mdlm : public MaskedFixture {
 protected:
  Mdlm() : MaskedFixture("llada", 5) { options.block_length = 2; }
};

TEST_F(Mdlm, RunsTheWholeSequenceButFillsOneBlockAtATime) {
  EXPECT_EQ(passes(counting({0.1F, 0.2F, 1, 1, 1})), "_____ _x___ xx___ xxxx_");
  EXPECT_EQ(model.block_ends, (std::vector{2, 4, 5}));
  EXPECT_TRUE(model.steps[0].empty());
  for (const SeenSpan& span : model.queried_spans()) {
    EXPECT_EQ(std::tuple(span.start, span.blocks), std::tuple(0, Blocks::bidirectional(0)));
    EXPECT_LE(span.queries.size(), 2);
  }
}

TEST_F(Mdlm, SeesTheWholeTemplateFromTheStart) {
  model.task.reply_template = {kHole, 50, 51, 52, kHole};
  EXPECT_EQ(passes(counting()), "_xxx_ xxxx_");
}

class Dream : public MaskedFixture {
 protected:
  Dream() : MaskedFixture("Dream", 3) { options.alg = "maskgit_plus"; }
};

TEST_F(Dream, ReadsEachPositionFromTheRowBeforeIt) {
  EXPECT_EQ(run(counting({0.1F, 0.3F, 0.2F})), count_to(3));
  EXPECT_EQ(passes(), "___ _x_");  // its clock stops short of 0, which leaves two masks for the last step
  EXPECT_EQ(model.queried_spans()[0].queries[0].row, 2);
}

TEST_F(Dream, FollowsItsClock) {
  options.max_tokens = 8;
  options.max_denoising_steps = 4;
  EXPECT_EQ(passes(counting()), "________ x_______ xxx_____ xxxxx___");  // 8 x 0.24975 is just under 2
}

TEST_F(Dream, RanksByMarginOrByEntropy) {
  const auto script = [this](const Question& question) {
    const int offset = predicted(question);
    RowSummary summary = answer(20, offset == 0 ? 0.5F : 0.4F, offset == 2 ? 1 : 2);
    if (question.sampling.top_count < 2) return summary;
    summary.top[0] = summary.argmax;
    summary.top[1] = {21, offset == 1 ? 0.1F : 0.35F};
    return summary;
  };
  options.alg = "topk_margin";
  EXPECT_EQ(passes(script), "___ _x_");
  options.alg = "entropy";
  EXPECT_EQ(passes(script), "___ __x");
}

TEST_F(Dream, OriginFillsAtRandomButFillsConfidentMasksAtOnce) {
  options.alg = "";
  options.max_tokens = 2000;
  options.max_denoising_steps = 4;
  const Script unsure = [](const Question&) { return answer(20, 0.5F); };
  const std::string first = passes(unsure);
  const std::vector<SeenSpan> spans = model.queried_spans();
  ASSERT_EQ(spans.size(), 4);
  for (int step = 0; step < 4; ++step) EXPECT_NEAR(spans[step].queries.size(), 2000 - 500 * step, 90);
  model.task.seed = 1;
  EXPECT_NE(passes(unsure), first);
  run([](const Question&) { return answer(20, 0.95F); });
  EXPECT_EQ(model.reply->counts.steps, 1);
}

class Llada2 : public MaskedFixture {
 protected:
  Llada2() : MaskedFixture("llada2_moe", 5) { options.block_length = 8; }

  /// Confident of 20 everywhere, until step `from`; then of another token at `offset` for `times` steps.
  static Script changes_its_mind(int offset, int from, int times = 1) {
    return [=](const Question& q) {
      return answer(q.offset == offset ? 20 + std::clamp(q.step - from + 1, 0, times) : 20, 0.99F);
    };
  }
};

TEST_F(Llada2, AlignsBlocksToPositionZeroAndRunsTheLastOneWhole) {
  options.block_length = 2;
  options.max_tokens = 4;
  EXPECT_EQ(run(counting()), count_to(4));
  EXPECT_EQ(passes(), "_ __ x_ __");
  EXPECT_EQ(model.steps[0][0].tokens, (Tokens{10, 11}));
  EXPECT_EQ(model.steps[0][0].blocks, (Blocks{2, 0}));
  EXPECT_EQ(model.steps[1][0].tokens, (Tokens{12, kMask}));
  EXPECT_EQ(model.block_ends, (std::vector{1, 3, 4}));
  model.facts.context = 7;
  EXPECT_EQ(passes(counting()), "_ __ x_ _");
}

TEST_F(Llada2, FillsAtLeastAnEvenShareWithTheRemainderFirst) {
  options.max_denoising_steps = 3;
  options.max_tokens = 13;
  EXPECT_EQ(passes(counting()), "_____ xxx__ ________ xxx_____ xxxxxx__");
}

TEST_F(Llada2, OnlyTheOlderLoopTakesNoMoreStepsThanTokens) {
  EXPECT_EQ(passes(counting()), "_____ xx___ xxxx_");
  options.masked_loop = "llada2.1";
  options.editing_threshold = 1;
  EXPECT_EQ(passes(counting()), "_____ x____ xx___ xxx__ xxxx_");
}

TEST_F(Llada2, LowersTheThresholdAndKeepsToTheTransferLimits) {
  options.masked_loop = "llada2.1";
  options.editing_threshold = 1;
  const Script script = counting({0.97F, 0.96F, 0.94F, 0.9F, 0.1F});
  EXPECT_EQ(passes(script), "_____ xx___ xxx__ xxxx_");
  options.min_threshold = 0.5F;
  EXPECT_EQ(passes(script), "_____ xx___ xxxx_");
  options.max_transfer_per_step = 1;
  EXPECT_EQ(passes(script), "_____ x____ xx___ xxx__ xxxx_");
  options.max_denoising_steps = 2;
  EXPECT_EQ(run(script), count_to(5));
  EXPECT_EQ(passes(), "_____ x____");
  options.max_transfer_per_step = options.max_denoising_steps = std::nullopt;
  options.num_to_transfer = 3;
  EXPECT_EQ(passes(script), "_____ xxx__");
}

TEST_F(Llada2, EditsOnlyWhenAskedOrNamedTwoPointOne) {
  EXPECT_EQ(run(changes_its_mind(2, 1)), Tokens(5, 20));
  EXPECT_EQ(model.reply->counts.steps, 1);
  options.editing_threshold = 0.5F;
  EXPECT_EQ(run(changes_its_mind(2, 2)), (Tokens{20, 20, 21, 20, 20}));
  EXPECT_EQ(model.reply->counts.steps, 5);  // the fill, a quiet pass, the edit, and two quiet ones
  options.editing_threshold = 0.99F;
  EXPECT_EQ(run(changes_its_mind(2, 1)), Tokens(5, 20));

  options.editing_threshold.reset();
  model.facts.name = "/models/LLaDA2.1-mini";
  EXPECT_EQ(run(changes_its_mind(2, 1)), (Tokens{20, 20, 21, 20, 20}));
  EXPECT_EQ(model.reply->counts.steps, 3);
  for (const SeenSpan& span : model.queried_spans()) EXPECT_EQ(span.queries.front().row, 3);  // never the prompt
}

TEST_F(Llada2, EditsWhileMasksAreLeft) {
  options.editing_threshold = 0.5F;
  options.max_post_steps = 0;
  const auto script = [](const Question& q) { return q.offset == 0 ? answer(30 + q.step) : answer(20, 0.1F); };
  EXPECT_EQ(run(script), (Tokens{32, 20, 20, 20, 20}));
}

TEST_F(Llada2, EditingHasItsOwnBudget) {
  options.masked_loop = "llada2.1";
  options.max_denoising_steps = 1;
  EXPECT_EQ(run(changes_its_mind(0, 1, 100)).front(), 36);
  options.max_post_steps = 3;
  EXPECT_EQ(run(changes_its_mind(0, 1, 100)).front(), 23);
}

TEST_F(Llada2, AfterOnePassOverAFullBlockEditsNothingPastAStopToken) {
  options.editing_threshold = 0.5F;
  EXPECT_EQ(run([](const Question& q) { return answer(q.offset == 1 ? kStop : 20); }), (Tokens{20, kStop}));
  std::vector<size_t> asked;
  for (const SeenSpan& span : model.queried_spans()) asked.push_back(span.queries.size());
  EXPECT_EQ(asked, (std::vector<size_t>{5, 5, 2}));
}

TEST_F(Llada2, JudgesADrawWithinTheFilteredDistribution) {
  options.temperature = 0.5F;
  options.top_p = 0.6F;
  const auto filtered = [](const Question&) {
    RowSummary summary = answer(20, 0.6F);
    summary.kept_mass = 0.62F;
    return summary;
  };
  EXPECT_EQ(passes(filtered), "_____");
  const Sampling sampling = model.queried_spans()[0].queries[0].sampling;
  EXPECT_EQ(std::tuple(sampling.temperature, sampling.draw_temperature), std::tuple(0.5F, 1));
  EXPECT_EQ(sampling.filters, (Filters{.top_p = 0.6F, .top_p_within_top_k = true}));
}

TEST_F(Llada2, SdarHasItsOwnDefaults) {
  model.facts.model_type = "sdar";
  options.block_length.reset();
  EXPECT_EQ(passes(counting({0.1F, 0.86F, 0.86F, 0.84F, 0.1F})), "_ ____ xx__ xxx_");
  EXPECT_EQ(model.queried_spans()[0].queries[0].sampling.draw_temperature, 1);
}

struct LoopCase {
  const char* model_type;
  const char* masked_loop = "";
  const char* generation_mode = "";
};

constexpr std::array kLoops = {LoopCase{"a2d-qwen3"},
                               LoopCase{"a2d-qwen2", "mdlm"},
                               LoopCase{"Dream"},
                               LoopCase{"llada2_moe"},
                               LoopCase{"llada2_moe", "llada2.1"},
                               LoopCase{"sdar"},
                               LoopCase{"nemotron_labs_diffusion"},
                               LoopCase{"nemotron_labs_diffusion", "", "linear_spec"}};
constexpr size_t kTrials = 60 * kLoops.size();

class EveryLoop : public MaskedFixture {
 protected:
  EveryLoop() : MaskedFixture("", 1) {}

  int random(int limit) { return static_cast<int>(to_range(random_word({}, draws_++), limit)); }

  void set_up(size_t trial) {
    const LoopCase& loop = kLoops[trial % kLoops.size()];
    model.facts.model_type = loop.model_type;
    options = {.generation_mode = loop.generation_mode, .masked_loop = loop.masked_loop};
    model.task.prompt.assign(1 + random(20), 10);
    options.max_tokens = 1 + random(40);
    if (model.facts.model_type != "Dream") options.block_length = 1 + random(12);
    if (options.generation_mode.empty()) options.max_denoising_steps = 1 + random(20);
  }

  /// Answers at random, with the mask or a stop token now and then, unless they are banned.
  static RowSummary erratic(const Question& question) {
    const RandomKey key{1, static_cast<uint32_t>(question.offset), static_cast<uint32_t>(question.step)};
    Token token = 20 + static_cast<Token>(to_range(random_word(key, 0), 30));
    const Token risky = token == 20 ? kStop : kMask;
    const auto bans = [&](const Adjustment& change) { return change.token == risky && std::isinf(change.bias); };
    if (token < 25 && std::ranges::none_of(question.sampling.adjustments, bans)) token = risky;
    return answer(token, std::sqrt(to_unit(random_word(key, 1))));
  }

 private:
  uint32_t draws_ = 0;
};

TEST_F(EveryLoop, EndsWithNoMaskAndTheSameReplyWithDrafts) {
  for (size_t trial = 0; trial < kTrials; ++trial) {
    SCOPED_TRACE(trial);
    set_up(trial);
    const Tokens reply = run(erratic);
    EXPECT_EQ(std::ranges::count(reply, kMask), 0);
    EXPECT_EQ(std::ranges::count(model.cache, kMask), 0);
    EXPECT_TRUE(reply.back() == kStop || std::ssize(reply) == options.max_tokens);
    EXPECT_EQ(model.block_ends.back(), reply.size());
    options.diffusion_show_unmasking = true;
    EXPECT_EQ(run(erratic), reply);
  }
}

TEST_F(EveryLoop, KeepsATemplate) {
  for (size_t trial = 0; trial < kTrials; ++trial) {
    SCOPED_TRACE(trial);
    set_up(trial);
    Tokens& form = model.task.reply_template;
    form.assign(options.max_tokens, kStop);
    for (int i = 0; i + 1 < options.max_tokens; ++i) form[i] = random(2) == 0 ? kHole : 500 + i;
    const Tokens reply = run(erratic);
    ASSERT_EQ(reply.size(), form.size());
    for (size_t i = 0; i < form.size(); ++i) EXPECT_TRUE(form[i] == kHole ? reply[i] < 50 : reply[i] == form[i]);
  }
}

}  // namespace
}  // namespace impasto::test
