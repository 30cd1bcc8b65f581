#include "backend/cuda/attention_plan.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <limits>

#include "backend/cuda/alignment.hpp"

namespace impasto::cuda {
namespace {

/// Over all rows. Each takes a cluster, and more than a wave or two of those is slower than the flash kernel.
constexpr int kMostDecodeHeads = 64;
/// The decode kernel reads the keys once per query head. Past this many elements, reading them once wins.
constexpr int64_t kMostDecodeElements = int64_t{12} << 20;

constexpr int kMostSplits = 32;
constexpr int kLeastKeysPerSplit = 64;
/// What it costs to start and finish a block, and to merge splits, in the time that a block spends on one key.
constexpr int kBlockCost = 96;
constexpr int kMergeCost = 64;

int length_of(SlotRange range) { return range.end - range.first; }

/// Whether a row reaches a stored key in any way but as its own, at the slot that it stores to.
bool sees_foreign_store(const AttentionPlan& plan, const KvLayout& layout, size_t row) {
  const SlotRange range = plan.visible[row];
  for (int page = range.first / kPageSlots; page * kPageSlots < range.end; ++page) {
    for (size_t writer = 0; writer < plan.slots.size(); ++writer) {
      const int stored = plan.slots[writer];
      if (stored < 0 || layout.pages[stored / kPageSlots] != layout.pages[page]) continue;
      const int seen = page * kPageSlots + stored % kPageSlots;
      if (seen >= range.first && seen < range.end && (writer != row || seen != stored)) return true;
    }
  }
  return false;
}

bool suits_decode(const AttentionShape& shape, const AttentionPlan& plan, const KvLayout& layout) {
  if (!shape.packed || shape.query_rows * shape.heads > kMostDecodeHeads || shape.head_size > 256) return false;
  if (shape.key_rows != 0 && shape.key_rows != shape.query_rows) return false;
  int64_t keys = 0;
  for (size_t row = 0; row < plan.visible.size(); ++row) {
    keys += length_of(plan.visible[row]);
    if (keys * shape.heads * shape.head_size > kMostDecodeElements) return false;
    if (sees_foreign_store(plan, layout, row)) return false;
  }
  return true;
}

std::vector<AttentionTile> cut_tiles(const AttentionShape& shape, const KvLayout& layout) {
  const int group = shape.heads / shape.kv_heads;
  const int most = flash_tile_queries(shape.head_size);
  std::vector<AttentionTile> tiles;
  for (const Segment& segment : layout.segments) {
    const int end = (segment.first_row + segment.rows) * group;
    for (int first = segment.first_row * group; first < end; first += most) {
      const int count = std::min(most, end - first);
      const SlotRange keys{layout.visible[first / group].first, layout.visible[(first + count - 1) / group].end};
      tiles.push_back({first, count, keys});
    }
  }
  std::ranges::sort(tiles, std::greater{}, [](const AttentionTile& tile) { return length_of(tile.keys); });
  return tiles;
}

int choose_splits(const AttentionShape& shape, const std::vector<AttentionTile>& tiles, const Device& device) {
  if (tiles.empty()) return 1;
  const int blocks = static_cast<int>(tiles.size()) * shape.kv_heads;
  const int resident = device.processors * 256 / flash_threads(shape.head_size);
  // Rounded, so that a growing sequence keeps its graph.
  const auto keys = static_cast<int>(std::bit_ceil(static_cast<unsigned>(length_of(tiles.front().keys))));
  int best = 1;
  int64_t least_cost = std::numeric_limits<int64_t>::max();
  for (int splits = 1; splits <= std::min(kMostSplits, keys / kLeastKeysPerSplit); ++splits) {
    const int64_t waves = ceil_div(blocks * splits, resident);
    const int64_t cost = waves * (keys / splits + kBlockCost) + (splits > 1 ? kMergeCost : 0);
    if (cost < least_cost) {
      least_cost = cost;
      best = splits;
    }
  }
  return best;
}

}  // namespace

AttentionShape AttentionShape::of(const AttentionOp& op) {
  const bool suits_tensor_cores = op.q.dtype != DType::f32 && op.head_size >= 64 &&
                                  std::has_single_bit(static_cast<unsigned>(op.head_size)) && all_packed(op.q, op.out);
  const bool packed = all_packed(op.q, op.k, op.v, op.out, op.q_norm.weight, op.k_norm.weight, op.v_norm.weight) &&
                      (op.head_size | op.rope.frequencies.cols | op.rope.pair_distance) % kPack == 0;
  return {op.layout, op.q.rows, op.k.rows, op.heads, op.kv_heads, op.head_size, suits_tensor_cores, packed};
}

AttentionPlan plan_attention(const AttentionShape& shape, const KvLayout& layout, const Device& device) {
  AttentionPlan plan;
  plan.slots = layout.slots;
  plan.slots.resize(shape.key_rows, -1);
  plan.visible.resize(shape.query_rows);
  for (const Segment& segment : layout.segments) {
    std::copy_n(layout.visible.begin() + segment.first_row, segment.rows, plan.visible.begin() + segment.first_row);
  }
  if (!shape.suits_tensor_cores) return plan;
  if (device.has_sm90 && suits_decode(shape, plan, layout)) {
    plan.path = AttentionPath::decode;
    return plan;
  }
  plan.path = AttentionPath::flash;
  plan.tiles = cut_tiles(shape, layout);
  plan.splits = choose_splits(shape, plan.tiles, device);
  plan.tiles.resize(std::bit_ceil(plan.tiles.size()));
  return plan;
}

}  // namespace impasto::cuda
