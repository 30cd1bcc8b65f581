#include "core/random.hpp"

#include <array>
#include <cmath>

#include <gtest/gtest.h>

namespace impasto {
namespace {

using Words = std::array<uint32_t, 4>;

Words words_of(const RandomWords& words) { return {words.x, words.y, words.z, words.w}; }

// Random123's known answers for philox4x32 with 10 rounds. Its first key word is the low half of ours.
TEST(Philox, GivesThePublishedAnswers) {
  EXPECT_EQ(words_of(philox({0, 0, 0, 0}, 0)), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(words_of(philox({~0U, ~0U, ~0U, ~0U}, ~uint64_t{0})),
            (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(words_of(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0x299f31d0a4093822)),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(RandomWord, WalksThroughTheBlocksOfItsKey) {
  const RandomKey key{0x123456789A, 5, 6, RandomPurpose::reveal};
  EXPECT_EQ((Words{random_word(key, 28), random_word(key, 29), random_word(key, 30), random_word(key, 31)}),
            words_of(philox({7, 5, 6, 2}, key.seed)));
}

TEST(ToUnit, StaysInsideTheOpenInterval) {
  EXPECT_EQ(to_unit(0), 0x1p-24F);
  EXPECT_EQ(to_unit(~0U), 1 - 0x1p-24F);
}

TEST(ToRange, SplitsTheWordsEvenly) {
  EXPECT_EQ(to_range(0x55555555, 3), 0);
  EXPECT_EQ(to_range(0x55555556, 3), 1);
  EXPECT_EQ(to_range(~0U, 3), 2);
}

TEST(Gumbel, BoundsHoldAndAreTight) {
  const auto gumbel = [](uint32_t word) { return -std::log(-std::log(static_cast<double>(to_unit(word)))); };
  EXPECT_LT(kLeastGumbel, gumbel(0));
  EXPECT_GT(kLeastGumbel, gumbel(0) - 0.01);
  EXPECT_GT(kGreatestGumbel, gumbel(~0U));
  EXPECT_LT(kGreatestGumbel, gumbel(~0U) + 0.01);
}

}  // namespace
}  // namespace impasto
