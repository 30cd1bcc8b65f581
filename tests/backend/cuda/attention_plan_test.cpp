// Planning is done on the host, so these need no GPU.

#include "backend/cuda/attention_plan.hpp"

#include <array>
#include <set>

#include <gtest/gtest.h>

namespace impasto::cuda {
namespace {

Device hopper() { return {.processors = 132, .has_sm90 = true}; }

void* page(size_t index) {
  static std::array<char, 1024> pool;
  return &pool.at(index);
}

/// Adds a causal segment on pages of its own.
void add_sequence(KvLayout& layout, int cached, int rows) {
  const int first = static_cast<int>(layout.pages.size()) * kPageSlots;
  for (int slot = 0; slot < cached + rows; slot += kPageSlots) layout.pages.push_back(page(layout.pages.size()));
  layout.segments.push_back({static_cast<int>(layout.slots.size()), rows});
  for (int row = 0; row < rows; ++row) {
    layout.slots.push_back(first + cached + row);
    layout.visible.push_back({first, first + cached + row + 1});
  }
}

KvLayout sequence(int cached, int rows) {
  KvLayout layout;
  add_sequence(layout, cached, rows);
  return layout;
}

AttentionPlan plan(const KvLayout& layout, const Device& device = hopper(), int padding = 0) {
  const int rows = static_cast<int>(layout.slots.size()) + padding;
  return plan_attention({0, rows, rows, 12, 4, 128, true, true}, layout, device);
}

TEST(AttentionPlan, DecodesInOneKernelOnlyWhereTheChipHasClusters) {
  EXPECT_EQ(plan(sequence(500, 1)).path, AttentionPath::decode);
  EXPECT_EQ(plan(sequence(500, 1), {.processors = 108}).path, AttentionPath::flash);
}

TEST(AttentionPlan, RowsThatSeeEachOthersKeysAreStoredFirst) {
  EXPECT_EQ(plan(sequence(500, 2)).path, AttentionPath::flash);

  KvLayout layout = sequence(70, 1);
  add_sequence(layout, 100, 1);
  layout.pages[2] = layout.pages[0];  // a shared prefix that nobody writes to
  EXPECT_EQ(plan(layout).path, AttentionPath::decode);
  layout.pages[3] = layout.pages[1];
  EXPECT_EQ(plan(layout).path, AttentionPath::flash);
}

TEST(AttentionPlan, TilesTakeEveryQueryOnceWithAllItsKeys) {
  constexpr int kGroup = 3;
  KvLayout layout = sequence(1000, 77);
  add_sequence(layout, 0, 1);
  add_sequence(layout, 63, 200);
  const AttentionPlan planned = plan(layout, hopper(), 5);

  std::vector<int> taken(layout.slots.size() * kGroup);
  for (const AttentionTile& tile : planned.tiles) {
    EXPECT_LE(tile.queries, flash_tile_queries(128));
    for (int query = tile.first_query; query < tile.first_query + tile.queries; ++query) {
      ++taken.at(query);
      EXPECT_LE(tile.keys.first, layout.visible[query / kGroup].first);
      EXPECT_GE(tile.keys.end, layout.visible[query / kGroup].end);
    }
  }
  EXPECT_EQ(taken, std::vector(taken.size(), 1));
  EXPECT_EQ(planned.visible.back(), SlotRange{});
  EXPECT_EQ(planned.slots.back(), -1);
}

TEST(AttentionPlan, SplitsKeysOnlyWhenTheRowsCannotFillTheChip) {
  EXPECT_GT(plan(sequence(30000, 1)).splits, 16);
  EXPECT_EQ(plan(sequence(0, 4096)).splits, 1);
}

TEST(AttentionPlan, AGrowingSequenceSeldomNeedsANewGraph) {
  std::set<int> splits;
  for (int cached = 1024; cached < 2040; ++cached) splits.insert(plan(sequence(cached, 4)).splits);
  EXPECT_EQ(splits.size(), 1);
}

}  // namespace
}  // namespace impasto::cuda
