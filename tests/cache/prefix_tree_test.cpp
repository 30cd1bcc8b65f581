// Sequences that start from the tree, with a stand-in for the model: each slot gets a hash of all that its row saw.

#include "cache/prefix_tree.hpp"

#include <algorithm>
#include <array>
#include <random>

#include <gtest/gtest.h>

#include "cache/layouts.hpp"

namespace impasto {
namespace {

constexpr int kGroups = 2;

struct Prompt {
  std::vector<Token> tokens;
  Blocks blocks;
  std::vector<Inset> insets;

  int size() const { return static_cast<int>(tokens.size()); }
  Pattern pattern() const { return {blocks, insets}; }

  std::vector<Entry> entries() const {
    std::vector<Entry> all(tokens.size());
    for (int position = 0; position < size(); ++position)
      all[position] = pattern().entry(position, tokens[position], size());
    return all;
  }
};

std::vector<uint64_t> values_of(std::span<const Entry> entries) {
  std::vector<uint64_t> hashes = {1};
  for (const Entry& entry : entries) {
    hashes.push_back(hashes.back() * 1000003 + entry.token + (entry.sees_until << 8) + (entry.content[0] << 24));
  }
  std::vector<uint64_t> values(entries.size());
  for (size_t position = 0; position < values.size(); ++position)
    values[position] = hashes[entries[position].sees_until];
  return values;
}

uint64_t& cell(const KvLayout& layout, int slot) {
  return static_cast<uint64_t*>(layout.pages.at(slot / kPageSlots))[slot % kPageSlots];
}

class Sequences {
 public:
  explicit Sequences(const CacheSettings& settings)
      : tracks_(settings.tracks_for({{{1, 2, 0, 1}, {1, 2, 70, 1}}, backend_->cache_dtype()})) {
    for (const Track& track : tracks_) pools_.emplace_back(*backend_, track.kind.group, track.kind.packing);
  }

  /// Returns how many positions it found.
  int read(const Prompt& prompt, int chunk) {
    const std::vector<Entry> entries = prompt.entries();
    Offers offers(tracks_, entries);
    tree.offer({}, offers);
    const int found = offers.longest(prompt.size() - 1);
    SequenceCache cache(tracks_, pools_);
    cache.resume(offers, found);
    const std::vector<uint64_t> values = values_of(entries);
    while (cache.length() < prompt.size()) {
      run_pass(cache, prompt, values, std::min(prompt.pattern().cut_after(cache.length() + chunk), prompt.size()));
      const SequenceExtent extent{prompt.size(), chunk + kLongestUncut};
      for (const PageCount& held : cache.pages_held())
        EXPECT_LE(held.pages, count_of(most_pages(tracks_, {&extent, 1}), held.kind));
      cache.release_old_pages();
    }
    tree.insert({}, cache, cache.length());
    return found;
  }

  size_t pages_in_use() const {
    size_t pages = 0;
    for (const PagePool& pool : pools_) pages += pool.pages_in_use();
    return pages;
  }

 private:
  static constexpr int kLongestUncut = 160;

  static void run_pass(SequenceCache& cache, const Prompt& prompt, std::span<const uint64_t> values, int end) {
    const int start = cache.length();
    std::vector<KvLayout> layouts(kGroups);
    cache.reserve(end);
    cache.lay_out(start, end, prompt.pattern(), 0, layouts);
    pad_layouts(layouts, kGroups, end - start);
    int attending = 0;
    for (const KvLayout& layout : layouts) {
      for (int row = 0; row < std::ssize(layout.slots); ++row) {
        if (layout.slots[row] >= 0) cell(layout, layout.slots[row]) = values[start + row];
      }
      for (const Segment& segment : layout.segments) {
        check(layout, segment, values, start);
        attending += segment.rows;
      }
    }
    EXPECT_EQ(attending, kGroups * (end - start));
    cache.keep(std::span(prompt.tokens).subspan(start, end - start), prompt.pattern());
  }

  static void check(const KvLayout& layout, const Segment& segment, std::span<const uint64_t> values, int start) {
    const int slot_of_zero = layout.slots[0] - start;
    const int end = layout.visible[segment.first_row + segment.rows - 1].end;
    for (int slot = layout.visible[segment.first_row].first; slot < end; ++slot) {
      ASSERT_EQ(cell(layout, slot), values[slot - slot_of_zero]) << "position " << slot - slot_of_zero;
    }
    for (int sink = 0; sink < std::min(segment.sinks.end - segment.sinks.first, start); ++sink) {
      ASSERT_EQ(cell(layout, segment.sinks.first + sink), values[sink]);
    }
  }

  std::unique_ptr<Backend> backend_ = make_cpu_backend({.threads = 1});
  std::vector<Track> tracks_;
  std::deque<PagePool> pools_;

 public:
  PrefixTree tree;
};

Prompt text(int size, Token token = 0) { return {std::vector<Token>(size, token)}; }

/// It starts like an earlier one, and parts from it near that one's end, near the end of a page, or anywhere.
Prompt vary(Prompt prompt, std::mt19937& random) {
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  const int anywhere = below(prompt.size() + 1);
  const std::array partings = {prompt.size() - below(20), anywhere / kPageSlots * kPageSlots + below(4), anywhere};
  const int parting = std::clamp(partings.at(below(3)), 0, std::min(prompt.size(), 500));
  prompt.tokens.resize(parting);
  std::erase_if(prompt.insets, [&](const Inset& inset) { return inset.end > parting; });
  for (int count = 1 + below(150); count > 0; --count) prompt.tokens.push_back(below(2));
  if (below(4) == 0) {
    const int first = parting + below(prompt.size() - parting);
    std::fill(prompt.tokens.begin() + first, prompt.tokens.end(), 0);
    prompt.insets.push_back(
        {first, prompt.size(), {static_cast<uint8_t>(1 + prompt.size() - first)}, static_cast<Sight>(below(3))});
    prompt.tokens.resize(prompt.size() + 10);
  }
  if (prompt.blocks.size > 1 && below(4) == 0) prompt.blocks.origin = prompt.size();
  return prompt;
}

TEST(PrefixTree, WhateverItOffersWasComputedFromTheSameEntries) {
  const KvFormat packed = KvFormat::turboquant(3, 4);
  std::mt19937 random(1);
  for (const CacheSettings& settings :
       {CacheSettings{}, {.max_size = 50}, {0, packed, 100}, {90, packed, 190}, {0, packed, 0}}) {
    for (const int block : {1, 5}) {
      Sequences sequences(settings);
      std::vector<Prompt> prompts = {text(300)};
      prompts.front().blocks.size = block;
      int hits = 0;
      for (int round = 0; round < 80 && !HasFailure(); ++round) {
        prompts.push_back(vary(prompts[prompts.size() - 1 - random() % std::min<size_t>(prompts.size(), 5)], random));
        hits += sequences.read(prompts.back(), 1 + static_cast<int>(random() % 100)) > 0 ? 1 : 0;
        while (sequences.tree.pages() > 60) sequences.tree.evict();
        ASSERT_EQ(sequences.pages_in_use(), sequences.tree.pages());
      }
      EXPECT_GT(hits, 40);
    }
  }
}

TEST(PrefixTree, ABlockThatCrossesPagesTiesTheFirstToTheSecond) {
  Sequences sequences({});
  Prompt prompt = text(100);
  prompt.blocks = {10, 0};
  sequences.read(prompt, 100);
  prompt.tokens[66] = 1;
  EXPECT_EQ(sequences.read(prompt, 100), 60);
  EXPECT_EQ(sequences.read(prompt, 100), 90);
}

TEST(PrefixTree, EvictsTheOldestSequenceFromItsEnd) {
  Sequences sequences({});
  for (const Token token : {1, 2, 1}) sequences.read(text(2 * kPageSlots, token), 100);
  EXPECT_EQ(sequences.tree.pages(), 8);
  EXPECT_EQ(sequences.tree.spare_bytes(), sequences.tree.bytes());
  sequences.tree.evict();
  EXPECT_EQ(sequences.read(text(2 * kPageSlots, 1), 100), 2 * kPageSlots - 1);
  EXPECT_EQ(sequences.read(text(2 * kPageSlots, 2), 100), kPageSlots);
}

TEST(PrefixTree, ALongerSequenceTakesThePlaceOfItsBeginning) {
  Sequences sequences({});
  for (int size = 1; size <= kPageSlots; ++size) EXPECT_EQ(sequences.read(text(size), 100), size - 1);
  sequences.read(text(10), 100);
  EXPECT_EQ(sequences.tree.pages(), kGroups);
}

}  // namespace
}  // namespace impasto
