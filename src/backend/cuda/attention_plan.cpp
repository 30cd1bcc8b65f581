#include "backend/cuda/attention_plan.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <limits>

#include "backend/cuda/alignment.hpp"
#include "backend/cuda/hopper/group_attention.hpp"

namespace impasto::cuda {
namespace {

/// Past either of these, a tensor-core kernel is faster than the decode kernel.
struct DecodeLimits {
  int heads;         ///< Over all rows. Each takes a cluster.
  int64_t elements;  ///< Of keys, which it reads once per query head.
};
constexpr DecodeLimits kDecodeBesideFlash{64, int64_t{12} << 20};
constexpr DecodeLimits kDecodeBesideWgmma{28, int64_t{5} << 20};

constexpr int kMostSplits = 32;
constexpr int kLeastKeysPerSplit = 64;
/// What it costs to start and finish a block, and to merge splits, in the time that a block spends on one key.
constexpr int kBlockCost = 96;
constexpr int kMergeCost = 64;

/// With more queries to a key-value head in any segment, decoding its keys once for all of them is faster.
constexpr int kMostFewQueries = 2 * kPackedFewQueries;
constexpr int kMostFewSplits = 128;
/// The tensor-core kernels decode this many elements with the same factors.
constexpr int kLeastPackedGroup = 32;
/// What a kernel may declare besides its dynamic shared memory.
constexpr size_t kStaticSharedBytes = 2048;

constexpr int kMostClusterBlocks = 8;
/// The same costs for the wgmma kernel, and what a key costs when memory is the limit.
constexpr double wgmma_block_cost(int head_size) { return head_size <= 128 ? 320 : 768; }
constexpr double kWgmmaMergeCost = 96;
constexpr double kStreamedKeyCost = 1.7;
/// Past this many keys, a few clusters are slower than the flash kernel's many splits.
constexpr int kMostKeysOfFewClusters = 4096;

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

bool suits_wgmma(const AttentionShape& shape, const Device& device) {
  return device.is_hopper && shape.packed && shape.turns_halves;
}

bool suits_decode(const AttentionShape& shape, const AttentionPlan& plan, const KvLayout& layout, DecodeLimits most) {
  if (!shape.packed || shape.query_rows * shape.heads > most.heads || shape.head_size > 256) return false;
  if (shape.key_rows != 0 && shape.key_rows != shape.query_rows) return false;
  int64_t keys = 0;
  for (size_t row = 0; row < plan.visible.size(); ++row) {
    keys += length_of(plan.visible[row]);
    if (keys * shape.heads * shape.head_size > most.elements) return false;
    if (sees_foreign_store(plan, layout, row)) return false;
  }
  return true;
}

/// For each page, the first from there on that is stored to, under any of its indices.
std::vector<int> next_new_pages(const KvLayout& layout) {
  std::vector<void*> stored;
  for (const int slot : layout.slots) {
    if (slot < 0) continue;
    void* page = layout.pages[slot / kPageSlots];
    if (stored.empty() || stored.back() != page) stored.push_back(page);
  }
  std::ranges::sort(stored);
  const auto count = static_cast<int>(layout.pages.size());
  std::vector<int> next(count + 1, count);
  for (int page = count - 1; page >= 0; --page) {
    next[page] = std::ranges::binary_search(stored, layout.pages[page]) ? page : next[page + 1];
  }
  return next;
}

std::vector<AttentionTile> cut_tiles(const AttentionShape& shape, const KvLayout& layout, int most) {
  const int group = shape.heads / shape.kv_heads;
  const std::vector<int> new_pages = next_new_pages(layout);
  std::vector<AttentionTile> tiles;
  for (const Segment& segment : layout.segments) {
    const int end = (segment.first_row + segment.rows) * group;
    for (int first = segment.first_row * group; first < end; first += most) {
      const int count = std::min(most, end - first);
      const SlotRange keys{layout.visible[first / group].first, layout.visible[(first + count - 1) / group].end};
      tiles.push_back({first, count, keys, new_pages[keys.first / kPageSlots]});
    }
  }
  std::ranges::sort(tiles, std::greater{}, [](const AttentionTile& tile) { return length_of(tile.keys); });
  return tiles;
}

/// Rounded, so that a growing sequence keeps its graph.
int most_keys(const std::vector<AttentionTile>& tiles) {
  return tiles.empty() ? 0 : static_cast<int>(std::bit_ceil(static_cast<unsigned>(length_of(tiles.front().keys))));
}

/// `resident` is how many blocks the chip runs at once.
int choose_splits(const AttentionShape& shape, const std::vector<AttentionTile>& tiles, int resident, int most_splits) {
  if (tiles.empty()) return 1;
  const int blocks = static_cast<int>(tiles.size()) * shape.kv_heads;
  const int keys = most_keys(tiles);
  int best = 1;
  int64_t least_cost = std::numeric_limits<int64_t>::max();
  for (int splits = 1; splits <= std::min(most_splits, keys / kLeastKeysPerSplit); ++splits) {
    const int64_t waves = ceil_div(blocks * splits, resident);
    const int64_t cost = waves * (keys / splits + kBlockCost) + (splits > 1 ? kMergeCost : 0);
    if (cost < least_cost) {
      least_cost = cost;
      best = splits;
    }
  }
  return best;
}

/// A cluster must fit in one group of processors, and groups differ in size, so clusters of over two leave some idle.
int resident_clusters(int head_size, int cluster, const Device& device) {
  constexpr std::array<int, kMostClusterBlocks> kPercentUsed{100, 100, 90, 90, 78, 78, 78, 78};
  const int percent = kPercentUsed[cluster - 1];
  return std::max(1, device.processors * wgmma_blocks_per_processor(head_size) * percent / 100 / cluster);
}

int choose_wgmma_splits(const AttentionShape& shape, const std::vector<AttentionTile>& tiles, const Device& device) {
  const int clusters = static_cast<int>(tiles.size()) * shape.kv_heads;
  const int keys = most_keys(tiles);
  const double block_cost = wgmma_block_cost(shape.head_size);
  double streamed = 0;
  for (const AttentionTile& tile : tiles) {
    if (!tile.is_streamed()) continue;
    streamed += static_cast<double>(keys) * shape.kv_heads * length_of(tile.keys) / length_of(tiles.front().keys);
  }
  int best = 1;
  double least_cost = std::numeric_limits<double>::max();
  for (int splits = 1; splits <= std::min(kMostClusterBlocks, keys / kPageSlots); ++splits) {
    const int waves = ceil_div(clusters, resident_clusters(shape.head_size, splits, device));
    const double cost = std::max(waves * (static_cast<double>(keys) / splits + block_cost),
                                 streamed * kStreamedKeyCost / device.processors + block_cost) +
                        (splits > 1 ? waves * kWgmmaMergeCost : 0);
    if (cost < least_cost) {
      least_cost = cost;
      best = splits;
    }
  }
  return best;
}

void plan_flash(const AttentionShape& shape, const KvLayout& layout, const Device& device, AttentionPlan& plan) {
  plan.path = shape.format.is_packed() ? AttentionPath::packed_flash : AttentionPath::flash;
  plan.tiles = cut_tiles(shape, layout, flash_tile_queries(shape.head_size));
  plan.splits = choose_splits(shape, plan.tiles, device.processors * 256 / flash_threads(shape.head_size), kMostSplits);
}

void plan_packed(const AttentionShape& shape, const KvLayout& layout, const Device& device, AttentionPlan& plan) {
  const int most_queries = std::ranges::max(layout.segments, {}, &Segment::rows).rows * shape.heads / shape.kv_heads;
  const size_t flash_bytes =
      packed_flash_bytes(shape.head_size, packed_run_bytes(shape.format, shape.head_size, shape.dtype));
  if (most_queries > kMostFewQueries && flash_bytes + kStaticSharedBytes <= device.shared_bytes) {
    plan_flash(shape, layout, device, plan);
    return;
  }
  plan.path = AttentionPath::packed_few;
  plan.tiles = cut_tiles(shape, layout, kPackedFewQueries);
  plan.splits = choose_splits(shape, plan.tiles, device.processors * packed_few_blocks_per_processor(shape.head_size),
                              kMostFewSplits);
}

void plan_tiles(const AttentionShape& shape, const KvLayout& layout, const Device& device, AttentionPlan& plan) {
  if (!shape.is_merged && suits_wgmma(shape, device)) {
    plan.tiles = cut_tiles(shape, layout, kWgmmaTileQueries);
    const int most_blocks = static_cast<int>(plan.tiles.size()) * shape.kv_heads * kMostClusterBlocks;
    const bool fits_grid = std::bit_ceil(plan.tiles.size()) <= UINT16_MAX;  // Tiles are counted along z.
    if (fits_grid && (most_blocks >= device.processors / 3 || most_keys(plan.tiles) <= kMostKeysOfFewClusters)) {
      plan.path = AttentionPath::wgmma;
      plan.splits = choose_wgmma_splits(shape, plan.tiles, device);
      return;
    }
  }
  plan_flash(shape, layout, device, plan);
}

bool has_sinks(const KvLayout& layout) {
  return std::ranges::any_of(layout.segments, [&](const Segment& segment) {
    return length_of(segment.sinks_before(layout.visible[segment.first_row + segment.rows - 1])) > 0;
  });
}

std::vector<SlotRange> sinks_by_row(const AttentionShape& shape, const KvLayout& layout) {
  std::vector<SlotRange> sinks(shape.query_rows);
  for (const Segment& segment : layout.segments) {
    for (int row = segment.first_row; row < segment.first_row + segment.rows; ++row) {
      sinks[row] = segment.sinks_before(layout.visible[row]);
    }
  }
  return sinks;
}

AttentionPart part_of(const AttentionOp& op, int index, const KvPacking& packing) {
  AttentionPart part{AttentionShape::of(op), op.layer};
  AttentionShape& shape = part.shape;
  shape.layout = index;
  shape.format = packing.format_of(op.layer);
  shape.is_merged = true;
  if (shape.format.is_packed()) {
    shape.suits_tensor_cores = shape.suits_tensor_cores && shape.format.group % kLeastPackedGroup == 0;
  } else {
    part.layer -= packing.packed_layers;
    shape.skipped_bytes = packed_page_bytes(packing, packing.packed_layers, op.kv_heads, op.head_size, shape.dtype);
  }
  return part;
}

}  // namespace

AttentionShape AttentionShape::of(const AttentionOp& op) {
  const bool suits_tensor_cores = op.q.dtype != DType::f32 && op.head_size >= 64 &&
                                  std::has_single_bit(static_cast<unsigned>(op.head_size)) && all_packed(op.q, op.out);
  const bool packed = all_packed(op.q, op.k, op.v, op.out, op.q_norm.weight, op.k_norm.weight, op.v_norm.weight) &&
                      (op.head_size | op.rope.frequencies.cols | op.rope.pair_distance) % kPack == 0;
  const bool turns_halves = !op.rope.frequencies || 2 * op.rope.pair_distance == op.head_size;
  return {op.layout,    op.q.rows,          op.k.rows, op.heads,     op.kv_heads,
          op.head_size, suits_tensor_cores, packed,    turns_halves, op.q.dtype};
}

void find_parts(const AttentionOp& op, std::span<const KvLayout> layouts, std::vector<AttentionPart>& parts) {
  parts.clear();
  for (int index = op.layout; index >= 0; index = layouts[index].next) {
    const KvLayout& layout = layouts[index];
    const bool is_only_part = parts.empty() && layout.next < 0;
    if (layout.pages.empty() && !is_only_part) continue;
    parts.push_back(part_of(op, index, layout.packing));
    // The fastest kernels clear every row that is not theirs, so one part can have them, and it goes first.
    if (parts.front().shape.is_merged && !parts.back().shape.format.is_packed() && !layout.segments.empty() &&
        !has_sinks(layout)) {
      parts.back().shape.is_merged = false;
      std::swap(parts.front(), parts.back());
    }
  }
}

AttentionPlan plan_attention(const AttentionShape& shape, const KvLayout& layout, const Device& device) {
  AttentionPlan plan;
  plan.slots = layout.slots;
  plan.slots.resize(shape.key_rows, -1);
  plan.visible.resize(shape.query_rows);
  for (const Segment& segment : layout.segments) {
    std::copy_n(layout.visible.begin() + segment.first_row, segment.rows, plan.visible.begin() + segment.first_row);
  }
  if (has_sinks(layout)) plan.sinks = sinks_by_row(shape, layout);
  if (shape.is_merged && layout.segments.empty()) plan.path = AttentionPath::store_only;
  if (!shape.suits_tensor_cores || plan.path == AttentionPath::store_only) return plan;
  plan.tiles = cut_group_tiles(shape, layout, device);
  if (!plan.tiles.empty()) {
    plan.path = AttentionPath::groups;
    return plan;
  }
  if (!shape.is_merged && device.has_sm90 &&
      suits_decode(shape, plan, layout, suits_wgmma(shape, device) ? kDecodeBesideWgmma : kDecodeBesideFlash)) {
    plan.path = AttentionPath::decode;
    return plan;
  }
  (shape.format.is_packed() ? plan_packed : plan_tiles)(shape, layout, device, plan);
  plan.tiles.resize(std::bit_ceil(plan.tiles.size()));
  return plan;
}

}  // namespace impasto::cuda
