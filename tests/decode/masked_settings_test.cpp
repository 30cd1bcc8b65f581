#include "decode/masked_settings.hpp"

#include "decode/masked_fixture.hpp"
#include "support/errors.hpp"

namespace impasto::test {
namespace {

constexpr const char* kNemotron = "nemotron_labs_diffusion";

class MaskedSettingsTest : public MaskedFixture {
 protected:
  MaskedSettingsTest() : MaskedFixture("a2d-qwen3", 8) {}

  MaskedSettings settings() const { return MaskedSettings(model.task); }

  testing::AssertionResult is_refused(const char* model_type, GenerationOptions given, std::string_view phrase) {
    model.facts.model_type = model_type;
    options = std::move(given);
    return refuses([&] { settings(); }, {phrase});
  }
};

TEST_F(MaskedSettingsTest, TheLoopIsTheRequestsOrElseTheLastInThePath) {
  const auto loop_at = [&](const char* path) {
    model.facts.name = path;
    return settings().loop;
  };
  EXPECT_EQ(loop_at("/models/mine"), MaskedLoop::bd3lm);
  EXPECT_EQ(loop_at("/mdlm/Qwen3-0.6B-diffusion-bd3lm-v0.1"), MaskedLoop::bd3lm);
  EXPECT_EQ(loop_at("/bd3lm/Qwen3-MDLM/checkpoint-final"), MaskedLoop::mdlm);
  options.masked_loop = "bd3lm";
  EXPECT_EQ(settings().loop, MaskedLoop::bd3lm);
}

TEST_F(MaskedSettingsTest, TheConfigGivesDefaults) {
  model.facts.model_type = kNemotron;
  configure(R"({"default_diffusion_threshold": 0.75, "default_diffusion_steps": 5,
                "default_diffusion_sampler": "confidence_threshold_bound"})");
  EXPECT_EQ(std::tuple(settings().threshold, settings().steps, settings().sampling_scaling_factor),
            std::tuple(0.75F, 5, 2));
  options.threshold = 0.25F;
  EXPECT_EQ(std::tuple(settings().threshold, settings().min_threshold), std::tuple(0.25F, 0.25F));

  options = {};
  configure(R"({"default_generation_mode": "linear_spec"})");
  EXPECT_EQ(settings().loop, MaskedLoop::linear_speculative);
  configure(R"({"default_diffusion_threshold": 7})");
  EXPECT_TRUE(is_refused(kNemotron, {}, "default_diffusion_threshold"));
  configure(R"({"default_diffusion_sampler": "other"})");
  EXPECT_TRUE(is_refused(kNemotron, {}, "default_diffusion_sampler"));
}

TEST_F(MaskedSettingsTest, RefusesWhatTheLoopHasNoUseFor) {
  EXPECT_TRUE(is_refused("a2d-qwen3", {.masked_loop = "llada2.1"}, "masked_loop llada2.1"));
  EXPECT_TRUE(is_refused("llada", {.masked_loop = "bd3lm"}, "masked_loop bd3lm"));
  EXPECT_TRUE(is_refused("llada2_moe", {.generation_mode = "linear_spec"}, "generation_mode linear_spec"));
  EXPECT_TRUE(is_refused("Dream", {.block_length = 8}, "block_length"));
  EXPECT_TRUE(is_refused("llada", {.num_to_transfer = 2}, "num_to_transfer"));
  EXPECT_TRUE(is_refused("sdar", {.editing_threshold = 0.5F}, "editing_threshold"));
  EXPECT_TRUE(is_refused("llada2_moe", {.max_post_steps = 2}, "max_post_steps"));
  EXPECT_TRUE(is_refused("llada2_moe", {.stability_steps = 2}, "without editing"));
  EXPECT_TRUE(is_refused("llada2_moe", {.sampler = "fixed"}, "sampler"));
  EXPECT_TRUE(is_refused("llada2_moe", {.ar_weight = 0.5F}, "ar_weight"));
  EXPECT_TRUE(is_refused("llada2_moe", {.alg = "entropy"}, "alg"));
  EXPECT_TRUE(is_refused(kNemotron, {.max_transfer_per_step = 2}, "with sampler native"));
  EXPECT_TRUE(is_refused(kNemotron, {.min_threshold = 0.5F}, "min_threshold"));
  EXPECT_TRUE(is_refused(kNemotron, {.sampling_scaling_factor = 2}, "sampling_scaling_factor"));
  EXPECT_TRUE(is_refused(kNemotron, {.threshold = 0.5F, .generation_mode = "linear_spec"}, "threshold"));
  EXPECT_TRUE(is_refused(kNemotron, {.max_denoising_steps = 2, .generation_mode = "linear_spec"}, "max_denoising"));

  options = {.num_to_transfer = 1, .editing_threshold = 1};
  EXPECT_EQ(settings().loop, MaskedLoop::nemotron);
}

TEST_F(MaskedSettingsTest, RefusesWhatCannotBeDone) {
  EXPECT_TRUE(is_refused("sdar", {.block_length = 4097}, "block_length must be at most 4096"));
  EXPECT_TRUE(is_refused(kNemotron, {.block_length = 257, .ar_weight = 0.5F}, "at most 256 with ar_weight"));
  EXPECT_TRUE(is_refused("Dream", {.max_denoising_steps = 2'000'000'000}, "max_denoising_steps"));
  EXPECT_TRUE(is_refused("sdar", {.num_to_transfer = 3, .max_transfer_per_step = 2}, "change one of them"));
  model.task.reply_template = {kMask};
  EXPECT_TRUE(is_refused("sdar", {}, "the template holds the mask token"));
  model.facts.mask_token.reset();
  EXPECT_TRUE(is_refused("sdar", {}, "mask_token_id"));
}

}  // namespace
}  // namespace impasto::test
