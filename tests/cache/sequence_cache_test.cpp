#include "cache/sequence_cache.hpp"

#include <array>
#include <numeric>
#include <random>

#include <gtest/gtest.h>

#include "support/errors.hpp"

namespace impasto {
namespace {

constexpr int kWindow = 10;

std::vector<Token> count_up(int size) {
  std::vector<Token> tokens(size);
  std::iota(tokens.begin(), tokens.end(), 0);
  return tokens;
}

class Cache : public testing::Test {
 protected:
  static std::deque<PagePool> make_pools(Backend& backend) {
    std::deque<PagePool> pools;
    for (const int window : {0, kWindow}) pools.emplace_back(backend, CacheGroup{1, 2, window, 1});
    return pools;
  }

  void append(std::span<const Token> tokens, Blocks blocks = {}) {
    cache.reserve(cache.length() + static_cast<int>(tokens.size()));
    cache.keep(tokens, blocks);
    cache.release_old_pages();
  }

  std::unique_ptr<Backend> backend = make_cpu_backend({.threads = 1});
  std::deque<PagePool> pools = make_pools(*backend);
  SequenceCache cache{pools};
};

TEST(Blocks, AlignToTheirOriginOnBothSides) {
  constexpr Blocks kBlocks{4, 6};
  EXPECT_EQ(std::pair(kBlocks.start_of(1), kBlocks.end_of(1)), std::pair(0, 2));
  EXPECT_EQ(std::pair(kBlocks.start_of(5), kBlocks.end_of(5)), std::pair(2, 6));
  EXPECT_EQ(std::pair(kBlocks.start_of(6), kBlocks.end_of(6)), std::pair(6, 10));
}

TEST_F(Cache, AWindowSlidesWithCausalRowsButNotWithinACanvas) {
  append(count_up(30));
  cache.reserve(33);
  std::vector<KvLayout> causal(2);
  cache.lay_out(30, 33, Blocks::causal(), 0, causal);
  EXPECT_EQ(causal[0].visible, (std::vector<SlotRange>{{0, 31}, {0, 32}, {0, 33}}));
  EXPECT_EQ(causal[1].visible, (std::vector<SlotRange>{{21, 31}, {22, 32}, {23, 33}}));

  std::vector<KvLayout> canvas(2);
  cache.lay_out(30, 33, Blocks::bidirectional(30), 0, canvas);
  EXPECT_EQ(canvas[1].visible, std::vector<SlotRange>(3, {21, 33}));
  EXPECT_EQ(canvas[1].slots, (std::vector{30, 31, 32}));
}

TEST_F(Cache, AWindowHoldsFewPagesHoweverLongTheSequence) {
  for (int chunk = 0; chunk < 100; ++chunk) append(count_up(kPageSlots));
  EXPECT_EQ(pools[0].pages_in_use(), 100);
  EXPECT_EQ(pools[1].pages_in_use(), 3);

  cache.truncate(cache.length() - kRollback);
  EXPECT_TRUE(test::refuses([&] { cache.truncate(1000); }, {"position 1000"}));
  cache.truncate(0);
  EXPECT_EQ(pools[0].pages_in_use() + pools[1].pages_in_use(), 0);
}

TEST_F(Cache, ReusesOnlyTokensThatSawTheSameOnes) {
  std::vector<Token> tokens = count_up(12);
  append(tokens, {4, 0});
  EXPECT_EQ(cache.reusable(0, tokens, Blocks{4, 0}, 12), 12);
  EXPECT_EQ(cache.reusable(0, tokens, Blocks{4, 0}, 11), 8);
  EXPECT_EQ(cache.reusable(0, tokens, Blocks{4, 1}, 12), 0);
  EXPECT_EQ(cache.reusable(0, tokens, Blocks::causal(), 12), 0);
  tokens[6] = 99;
  EXPECT_EQ(cache.reusable(0, tokens, Blocks{4, 0}, 12), 4);
}

TEST_F(Cache, ReusesNothingWhoseWindowIsGone) {
  std::vector<Token> tokens = count_up(1000);
  append(tokens);
  tokens[950] = -1;
  EXPECT_EQ(cache.reusable(0, tokens, {}, 1000), 950);
  tokens[500] = -1;
  EXPECT_EQ(cache.reusable(0, tokens, {}, 1000), 0);
}

TEST_F(Cache, SequencesNeverShareAPageAndFindWhatTheyStored) {
  std::mt19937 random(5);
  std::deque<SequenceCache> sequences;
  for (int i = 0; i < 3; ++i) sequences.emplace_back(pools);
  std::vector<int> reached(3);
  const auto cell = [](const KvLayout& layout, int slot) {
    return static_cast<int16_t*>(layout.pages.at(slot / kPageSlots)) + slot % kPageSlots;
  };
  for (int round = 0; round < 400; ++round) {
    const auto owner = static_cast<int>(random() % 3);
    SequenceCache& sequence = sequences[owner];
    const int start = std::clamp(reached[owner] - static_cast<int>(random() % 40), 0, sequence.length());
    const int end = start + 1 + static_cast<int>(random() % 90);
    reached[owner] = std::max(reached[owner], end);
    sequence.truncate(start);
    sequence.reserve(end);
    std::vector<KvLayout> layouts(2);
    sequence.lay_out(start, end, {}, 0, layouts);
    for (const KvLayout& layout : layouts) {
      for (int row = 0; row < end - start; ++row) *cell(layout, layout.slots[row]) = 3 * (start + row) + owner;
      for (int slot = layout.visible[0].first; slot < layout.visible.back().end; ++slot) {
        ASSERT_EQ(*cell(layout, slot), 3 * (start + slot - layout.slots[0]) + owner);
      }
    }
    sequence.keep(count_up(end - start), {});
    sequence.release_old_pages();
  }
}

TEST_F(Cache, ASharedPageIsCopiedByTheFirstToWriteToIt) {
  const auto last_pages = [](const SequenceCache& sequence) {
    std::vector<KvLayout> layouts(2);
    sequence.lay_out(sequence.length() - 1, sequence.length(), {}, 0, layouts);
    return std::array{static_cast<char*>(layouts[0].pages.back()), static_cast<char*>(layouts[1].pages.back())};
  };
  append(count_up(400));
  cache.reserve(500);
  const std::array shared = last_pages(cache);
  for (char* page : shared) *page = 'x';
  const size_t pages = pools[0].pages_in_use() + pools[1].pages_in_use();

  SequenceCache fork(pools);
  fork.share(cache);
  EXPECT_EQ(last_pages(fork), shared);
  EXPECT_EQ(fork.pages_held()[0].pages, 7);
  EXPECT_EQ(fork.pages_held()[1].pages, 3);
  fork.reserve(401);
  cache.reserve(401);
  EXPECT_EQ(pools[0].pages_in_use() + pools[1].pages_in_use(), pages + 2);
  EXPECT_EQ(last_pages(cache), shared);
  for (const size_t group : {0, 1}) {
    EXPECT_NE(last_pages(fork)[group], shared[group]);
    EXPECT_EQ(*last_pages(fork)[group], 'x');
  }
  cache.truncate(0);
  EXPECT_EQ(std::pair(pools[0].pages_in_use(), pools[1].pages_in_use()), (std::pair<size_t, size_t>(7, 3)));
}

TEST_F(Cache, APageTooLargeForMemoryIsRefused) {
  PagePool huge(*backend, {1024, 512, 0, 1 << 20});
  EXPECT_TRUE(test::refuses([&] { huge.take(); }, {"key-value cache"}));
}

}  // namespace
}  // namespace impasto
