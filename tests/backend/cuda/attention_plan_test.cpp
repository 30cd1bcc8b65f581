// Planning is done on the host, so these need no GPU.

#include "backend/cuda/attention_plan.hpp"

#include <array>
#include <set>

#include <gtest/gtest.h>

namespace impasto::cuda {
namespace {

Device hopper() { return {.processors = 132, .has_sm90 = true, .is_hopper = true}; }
Device ampere() { return {.processors = 108}; }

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
  return plan_attention({0, rows, rows, 12, 4, 128, true, true, true}, layout, device);
}

TEST(AttentionPlan, DecodesInOneKernelOnlyWhereTheChipHasClusters) {
  EXPECT_EQ(plan(sequence(500, 1)).path, AttentionPath::decode);
  EXPECT_EQ(plan(sequence(500, 1), ampere()).path, AttentionPath::flash);
}

TEST(AttentionPlan, RowsThatSeeEachOthersKeysAreStoredFirst) {
  EXPECT_EQ(plan(sequence(500, 2)).path, AttentionPath::wgmma);

  KvLayout layout = sequence(70, 1);
  add_sequence(layout, 100, 1);
  layout.pages[2] = layout.pages[0];  // a shared prefix that nobody writes to
  EXPECT_EQ(plan(layout).path, AttentionPath::decode);
  layout.pages[3] = layout.pages[1];
  EXPECT_EQ(plan(layout).path, AttentionPath::wgmma);
}

TEST(AttentionPlan, TilesTakeEveryQueryOnceWithAllItsKeys) {
  constexpr int kGroup = 3;
  KvLayout layout = sequence(1000, 77);
  add_sequence(layout, 0, 1);
  add_sequence(layout, 63, 200);
  const AttentionPlan planned = plan(layout, hopper(), 5);

  std::vector<int> taken(layout.slots.size() * kGroup);
  for (const AttentionTile& tile : planned.tiles) {
    EXPECT_LE(tile.queries, kWgmmaTileQueries);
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
  EXPECT_GT(plan(sequence(2000, 4)).splits, 4);
  EXPECT_EQ(plan(sequence(0, 4096)).splits, 1);
  EXPECT_EQ(plan(sequence(0, 4096), {.processors = 132}).splits, 1);
}

TEST(AttentionPlan, SplitsOneLongSequenceAmongShortOnesButNotACrowd) {
  KvLayout layout;
  for (int i = 0; i < 32; ++i) add_sequence(layout, 300, 1);
  EXPECT_EQ(plan(layout).splits, 1);
  add_sequence(layout, 30000, 1);
  EXPECT_GT(plan(layout).splits, 1);
}

TEST(AttentionPlan, TilesKnowTheirFirstPageThatIsStoredToUnderAnyIndex) {
  KvLayout layout = sequence(200, 70);
  add_sequence(layout, 130, 2);
  EXPECT_EQ(plan(layout).tiles.front().first_new_page, 3);
  EXPECT_EQ(plan(layout).tiles.at(4).first_new_page, 7);
  layout.pages[6] = layout.pages[3];
  EXPECT_EQ(plan(layout).tiles.at(4).first_new_page, 6);
}

TEST(AttentionPlan, AGrowingSequenceSeldomNeedsANewGraph) {
  for (const Device& device : {hopper(), ampere()}) {
    std::set<int> splits;
    for (int cached = 1024; cached < 2040; ++cached) splits.insert(plan(sequence(cached, 4), device).splits);
    EXPECT_EQ(splits.size(), 1);
  }
}

std::vector<AttentionPart> parts_of(const std::vector<KvLayout>& layouts, int layer) {
  const Tensor q = Tensor::dense(nullptr, DType::bf16, 1, 12 * 128);
  std::vector<AttentionPart> parts;
  find_parts({.q = q, .heads = 12, .kv_heads = 4, .head_size = 128, .layer = layer}, layouts, parts);
  return parts;
}

TEST(AttentionPlan, SinksLeaveTheFastestKernelsOnlyOnceAWindowHasPassedThem) {
  KvLayout layout = sequence(500, 1);
  layout.segments[0].sinks = {0, 4};
  EXPECT_FALSE(parts_of({layout}, 0).at(0).shape.is_merged);
  layout.visible[0].first = 2;
  const AttentionPlan planned = plan_attention(parts_of({layout}, 0).at(0).shape, layout, hopper());
  EXPECT_EQ(planned.path, AttentionPath::flash);
  EXPECT_EQ(planned.sinks, (std::vector<SlotRange>{{0, 2}}));
}

TEST(AttentionPlan, ThePlainLayerOfPackedPagesGoesFirstAndFastest) {
  std::vector<KvLayout> layouts{{.next = 1}, sequence(30000, 1), sequence(30000, 1)};
  layouts[1].packing = KvPacking::of(KvFormat::uniform(4, 64), 3, true);
  layouts[1].next = 2;
  layouts[2].packing = KvPacking::of(KvFormat::turboquant(3, 4), 3, true);

  const std::vector<AttentionPart> parts = parts_of(layouts, 2);
  ASSERT_EQ(parts.size(), 2);
  EXPECT_EQ(parts[0].shape.layout, 2);
  EXPECT_FALSE(parts[0].shape.is_merged);
  EXPECT_EQ(parts[0].layer, 0);
  EXPECT_EQ(parts[0].shape.skipped_bytes, 2 * 4 * kPageSlots * 116);
  EXPECT_EQ(plan_attention(parts[1].shape, layouts[1], hopper()).path, AttentionPath::packed_few);
}

TEST(AttentionPlan, ManyQueriesShareDecodedKeysIfThoseFitInSharedMemory) {
  KvLayout layout = sequence(1000, 100);
  layout.packing = KvPacking::of(KvFormat::uniform(8, 64), 1, false);
  AttentionShape shape = parts_of({layout}, 0).at(0).shape;
  shape.query_rows = 100;
  const Device small{.processors = 84, .shared_bytes = 99 << 10};
  EXPECT_EQ(plan_attention(shape, layout, small).path, AttentionPath::packed_flash);
  shape.head_size = 512;
  EXPECT_EQ(plan_attention(shape, layout, small).path, AttentionPath::packed_few);
}

}  // namespace
}  // namespace impasto::cuda
