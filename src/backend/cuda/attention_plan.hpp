#pragma once

#include <cstdint>
#include <vector>

#include "backend/cuda/device.hpp"
#include "backend/kv_layout.hpp"
#include "backend/ops.hpp"

namespace impasto::cuda {

enum class AttentionPath : uint8_t {
  generic,  ///< Any type, head size and alignment.
  flash,    ///< On tensor cores.
  wgmma,    ///< The whole operation in one kernel, on Hopper's tensor cores.
  groups,   ///< The same for long plain groups, with no pages.
  decode,   ///< The whole operation in one kernel, for when latency is all that counts.
};

/// Everything about an AttentionOp that its plan depends on. Most layers of a model share one.
struct AttentionShape {
  int layout = 0;
  int query_rows = 0;
  int key_rows = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  bool suits_tensor_cores = false;
  bool packed = false;        ///< Whether step 1 can work a pack at a time.
  bool turns_halves = false;  ///< Whether the rope, if any, pairs the two halves of a head.

  static AttentionShape of(const AttentionOp& op);
  bool operator==(const AttentionShape&) const = default;
};

/// The queries that one block of a tensor-core kernel takes for one key-value head. With g query heads to each of
/// those, query i is head i % g of the group, in row i / g.
struct AttentionTile {
  int first_query = 0;
  int queries = 0;
  SlotRange keys;          ///< All that any of them sees.
  int first_new_page = 0;  ///< Of the pages that hold those, the operation stores to none before this one.

  /// Tiles of few queries, as in decoding, share their keys with no other.
  constexpr bool is_streamed() const { return queries < 16; }
};

constexpr int flash_threads(int head_size) { return head_size >= 256 ? 256 : 128; }
constexpr int flash_tile_queries(int head_size) { return head_size == 256 ? 128 : 64; }

inline constexpr int kWgmmaTileQueries = 64;
constexpr int wgmma_blocks_per_processor(int head_size) { return head_size <= 128 ? 2 : 1; }

/// A layout, arranged for the kernels.
struct AttentionPlan {
  AttentionPath path = AttentionPath::generic;
  int splits = 1;                    ///< Blocks that share the keys of one tile.
  std::vector<int> slots;            ///< One for every key row.
  std::vector<SlotRange> visible;    ///< One for every query row; empty outside the segments.
  std::vector<AttentionTile> tiles;  ///< Longest first, and padded with empty ones to a count that seldom changes.
};

AttentionPlan plan_attention(const AttentionShape& shape, const KvLayout& layout, const Device& device);

/// How far the blocks of one kernel have come with storing its keys, in chunks. It starts at zero in every run.
struct StoreProgress {
  int claimed = 0;
  int stored = 0;
};

/// The plan as kernels get it, with its arrays on the device.
struct StagedAttention {
  AttentionPath path = AttentionPath::generic;
  int splits = 1;
  int tile_count = 0;
  void* const* pages = nullptr;
  const int* slots = nullptr;
  const SlotRange* visible = nullptr;
  const AttentionTile* tiles = nullptr;
  StoreProgress* progress = nullptr;
  bool cache_is_settled = false;  ///< No earlier operation of the program stores to this layer.
};

}  // namespace impasto::cuda
