#include <cmath>

#include <gtest/gtest.h>

#include "image/caption.hpp"
#include "image/latents.hpp"
#include "image/references.hpp"
#include "image/schedule.hpp"
#include "impasto/constraint.hpp"

namespace impasto::image {
namespace {

TEST(Noise, IsStandardNormalAndBelongsToItsSeed) {
  const std::vector<float> noise = make_noise(1, 512, 128);
  const std::vector<float> other = make_noise(2, 512, 128);
  const auto mean_of = [&](auto term) {
    double sum = 0;
    for (size_t i = 1; i < noise.size(); ++i) sum += term(i);
    return sum / static_cast<double>(noise.size() - 1);
  };
  EXPECT_NEAR(mean_of([&](size_t i) { return noise[i]; }), 0, 0.02);
  EXPECT_NEAR(mean_of([&](size_t i) { return std::pow(noise[i], 2); }), 1, 0.03);
  EXPECT_NEAR(mean_of([&](size_t i) { return std::pow(noise[i], 4); }), 3, 0.2);
  EXPECT_NEAR(mean_of([&](size_t i) { return noise[i] * noise[i - 1]; }), 0, 0.02);
  EXPECT_NEAR(mean_of([&](size_t i) { return noise[i] * other[i]; }), 0, 0.02);
  EXPECT_EQ(noise, make_noise(1, 512, 128));
}

TEST(Schedule, KleinShiftsByTheSizeAlonePast4300Tokens) {
  const double odds = std::exp(0.00016927 * 128 * 128 + 0.45666666);
  EXPECT_NEAR(klein_sigmas(2, {2048, 2048})[1], odds / (odds + 1), 1e-6);
  EXPECT_EQ(klein_sigmas(50, {2048, 2048})[25], klein_sigmas(2, {2048, 2048})[1]);
  EXPECT_GT(klein_sigmas(2, {1024, 1024})[1], klein_sigmas(50, {1024, 1024})[25]);
}

TEST(References, ShrinkToAMegapixelInWholeTokens) {
  const auto picture = [](int width, int height) {
    return Media::from_image({width, height, std::vector<uint8_t>(size_t{3} * width * height)});
  };
  EXPECT_EQ(reference_size(picture(1024, 1024)), (ImageSize{1024, 1024}));
  const Image shrunk = read_reference(picture(1600, 900));  // to 1365 by 768 first
  EXPECT_EQ((ImageSize{shrunk.width, shrunk.height}), (ImageSize{1360, 768}));
  EXPECT_THROW(reference_size(picture(63, 100)), Error);
  EXPECT_THROW(reference_size(picture(64, 513)), Error);
}

std::string caption_with(const std::string& element, const std::string& before = {}) {
  return "{" + before + R"("compositional_deconstruction":{"background":"Snow","elements":[)" + element + "]}}";
}

TEST(Caption, TheChecksAndTheSchemaAgree) {
  const Constraint schema = Constraint::json_schema(caption_schema());
  const std::string art = R"("style_description":{"aesthetics":"a","lighting":"b","medium":"c","art_style":"d")";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {caption_with(R"({"type":"text","bbox":[0,0,5,1000],"text":"","desc":"a"})", art + "},"), ""},
      {caption_with(R"({"type":"obj","desc":"a","color_palette":["#00FF0A"]})"), ""},
      {caption_with(R"({"type":"obj","desc":"a","color_palette":["#00ff0a"]})"), "color_palette should be a list"},
      {caption_with(R"({"type":"obj","desc":"a","bbox":[0,0,5,5]})"), "[0].bbox should come before desc"},
      {caption_with(R"({"type":"obj","bbox":[0,0,5,1001],"desc":"a"})"), "bbox should be"},
      {caption_with(R"({"type":"obj","text":"b","desc":"a"})"), "should have no key 'text'"},
      {caption_with(R"({"type":"text","desc":"a"})"), "should have the key text"},
      {caption_with(R"({"type":7,"desc":"a"})"), "type should be"},
      {caption_with("3"), "elements[0] should be an object"},
      {caption_with("", art + R"(,"photo":"e"},)"), "should have no key 'photo'"},
      {caption_with("", R"("high_level_description":"",)"), "not empty"},
  };
  for (const auto& [caption, fault] : cases) {
    const std::vector<std::string> faults = caption_faults(caption);
    EXPECT_EQ(schema.accepts(caption), fault.empty()) << caption;
    ASSERT_EQ(faults.size(), fault.empty() ? 0U : 1U) << caption;
    EXPECT_TRUE(fault.empty() || faults.front().find(fault) != std::string::npos) << faults.front();
  }
}

TEST(Caption, ABoxNeedsAnArea) {
  EXPECT_EQ(caption_faults(caption_with(R"({"type":"obj","bbox":[5,0,5,9],"desc":"a"})")).size(), 1U);
}

}  // namespace
}  // namespace impasto::image
