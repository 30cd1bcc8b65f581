// The public constraint and bitmask API.

#include "impasto/constraint.hpp"

#include <cmath>
#include <random>

#include <gtest/gtest.h>

#include "backend/backend.hpp"
#include "impasto/bitmask.hpp"
#include "support/errors.hpp"

namespace impasto {
namespace {

using test::refuses;
using Tokens = std::vector<Token>;

constexpr Token kEnd = 40;  // far past the other ids, and in another word of the mask

Guide make_guide(int max_rollback = 32) {
  const std::vector<std::string> spellings = {"1", "2", "12", "a", ""};
  return Guide(Index(Constraint::regex("12?"), Vocabulary(spellings, {4, kEnd})), max_rollback);
}

TEST(Guide, AllowsEveryEndTokenExactlyWhereTheTextIsComplete) {
  Guide guide = make_guide();
  EXPECT_EQ(guide.get_tokens(), (Tokens{0, 2}));
  EXPECT_FALSE(guide.is_finished());
  EXPECT_TRUE(refuses([&] { guide.advance(kEnd); }, {"token 40"}));
  guide.advance(0);
  EXPECT_TRUE(guide.is_finished());
  EXPECT_EQ(guide.get_tokens(), (Tokens{1, 4, kEnd}));
  guide.advance(kEnd);
  EXPECT_EQ(guide.get_tokens(), (Tokens{4, kEnd}));
}

TEST(Guide, LooksAheadAndRefusesWithoutMoving) {
  Guide guide = make_guide();
  EXPECT_TRUE(guide.accepts_tokens(Tokens{0, 1, kEnd}));
  EXPECT_FALSE(guide.accepts_tokens(Tokens{0, kEnd, 1}));
  for (const Token illegal : {3, -1, 41}) EXPECT_TRUE(refuses([&] { guide.advance(illegal); }, {"may not come next"}));
  EXPECT_EQ(guide.get_tokens(), (Tokens{0, 2}));
}

TEST(Guide, RollsBackAsFarAsItRemembers) {
  Guide guide = make_guide(2);
  for (const Token token : {0, 1, kEnd}) guide.advance(token);
  const Guide fork = guide;
  EXPECT_TRUE(refuses([&] { guide.rollback_state(3); }, {"2 are remembered"}));
  guide.rollback_state(2);
  EXPECT_EQ(guide.get_tokens(), (Tokens{1, 4, kEnd}));
  EXPECT_EQ(fork.get_tokens(), (Tokens{4, kEnd}));
  guide.advance(1);
  guide.reset();
  EXPECT_TRUE(refuses([&] { guide.rollback_state(1); }, {"0 are remembered"}));
}

TEST(Index, RefusesWhatTheVocabularyCannotSpell) {
  const std::vector<std::string> spellings = {"a"};
  EXPECT_TRUE(refuses([&] { Vocabulary(spellings, {0}); }, {"end token 0"}));
  EXPECT_TRUE(refuses([&] { Index(Constraint::choice({"b"}), Vocabulary(spellings, {1})); }, {"cannot spell"}));
}

TEST(Bitmask, StartsFullAndIsFilledARowAtATime) {
  TokenBitmask mask = allocate_token_bitmask(65, 2);
  EXPECT_EQ(mask.words, std::vector<int32_t>(6, -1));
  Guide guide = make_guide();
  guide.advance(0);
  fill_next_token_bitmask(guide, mask.row(1));
  EXPECT_EQ(mask.words, (std::vector<int32_t>{-1, -1, -1, 0b10010, 1 << 8, 0}));
}

TEST(Bitmask, FillChecksInOutlinesOrder) {
  std::vector<int32_t> words(8);
  ArrayView mask{nullptr, ElementType::float32, {1}, {2}};
  const auto fill = [&] { fill_next_token_bitmask(make_guide(), mask); };
  EXPECT_TRUE(refuses(fill, {"Invalid mask dtype"}));
  mask.type = ElementType::int32;
  EXPECT_TRUE(refuses(fill, {"Invalid mask dimensions"}));
  mask = {nullptr, ElementType::int32, {2, 2}, {4, 2}};
  EXPECT_TRUE(refuses(fill, {"Invalid batch size"}));
  mask.shape = {1, 2};
  EXPECT_TRUE(refuses(fill, {"Mask array must be contiguous in memory"}));
  mask = {nullptr, ElementType::int32, {1, 1}};
  EXPECT_TRUE(refuses(fill, {"null"}));
  mask.data = reinterpret_cast<std::byte*>(words.data()) + 1;
  EXPECT_TRUE(refuses(fill, {"alignment"}));
  mask.data = words.data();
  EXPECT_TRUE(refuses(fill, {"Invalid buffer size"}));
}

TEST(Bitmask, ApplyChecksInOutlinesOrder) {
  std::vector<float> values = {1, 2, 3};
  int32_t word = 0b101;
  ArrayView logits{values.data(), ElementType::float32, {1, 1, 3}};
  ArrayView mask{&word, ElementType::other, {1, 1, 1}};
  const auto apply = [&] { apply_token_bitmask(logits, mask); };
  EXPECT_TRUE(refuses(apply, {"Invalid mask dtype"}));
  mask.type = ElementType::int32;
  EXPECT_TRUE(refuses(apply, {"Invalid mask dimensions"}));
  mask.shape = {1};
  EXPECT_TRUE(refuses(apply, {"Invalid logits dimensions"}));
  logits.shape = {3, 1};
  EXPECT_TRUE(refuses(apply, {"Invalid batch size"}));
  logits.shape = {3};
  apply();
  EXPECT_EQ(values, (std::vector<float>{1, -HUGE_VALF, 3}));
}

/// 19 rows of 1,001 logits, 1,003 apart, under masks of `width` words.
void expect_masked(Backend& backend, bool is_on_gpu, DType dtype, ElementType type, int width) {
  constexpr int kRows = 19;
  constexpr int kCols = 1001;
  constexpr int kStride = 1003;
  std::mt19937 random(width);
  std::vector<uint32_t> words(static_cast<size_t>(kRows) * width);
  for (uint32_t& word : words) word = std::array<uint32_t, 3>{0, ~0U, static_cast<uint32_t>(random())}[random() % 3];
  std::vector<float> values(size_t{kRows} * kStride);
  for (float& value : values) value = static_cast<float>(random() % 200) - 100;
  std::vector<std::byte> bytes(values.size() * size_of(dtype));
  write_floats(values, dtype, bytes.data());

  const Buffer logits = backend.allocate(bytes.size());
  const Buffer mask = backend.allocate(words.size() * 4);
  backend.upload(logits.get(), bytes.data(), bytes.size());
  backend.upload(mask.get(), words.data(), words.size() * 4);
  apply_token_bitmask({logits.get(), type, {kRows, kCols}, {kStride, 1}, is_on_gpu},
                      {mask.get(), ElementType::int32, {kRows, width}, {}, is_on_gpu});
  backend.download(bytes.data(), logits.get(), bytes.size());

  std::vector<float> masked(values.size());
  read_floats(bytes.data(), dtype, masked);
  for (int row = 0; row < kRows; ++row) {
    for (int token = 0; token < kCols; ++token) {
      if (token / 32 >= width || (words[row * width + token / 32] >> (token % 32) & 1U) == 0)
        values[row * kStride + token] = -HUGE_VALF;
    }
  }
  EXPECT_TRUE(masked == values) << name_of(dtype) << ", " << width << " words";
}

void expect_masked_in_every_type(Backend& backend, bool is_on_gpu) {
  for (const int width : {20, 32, 40}) {
    expect_masked(backend, is_on_gpu, DType::f32, ElementType::float32, width);
    expect_masked(backend, is_on_gpu, DType::f16, ElementType::float16, width);
    expect_masked(backend, is_on_gpu, DType::bf16, ElementType::bfloat16, width);
  }
}

TEST(Bitmask, AppliesOnTheCpu) { expect_masked_in_every_type(*make_cpu_backend({.threads = 1}), false); }

TEST(Bitmask, AppliesOnCuda) {
  std::unique_ptr<Backend> backend;
  try {
    backend = make_cuda_backend({});
  } catch (const Error& error) {
    if (std::getenv("IMPASTO_REQUIRE_CUDA") != nullptr) throw;
    GTEST_SKIP() << "needs a GPU: " << error.what();
  }
  expect_masked_in_every_type(*backend, true);
}

}  // namespace
}  // namespace impasto
