#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/cuda/device.hpp"
#include "backend/cuda/packed_pages.hpp"
#include "backend/kv_layout.hpp"
#include "backend/ops.hpp"

namespace impasto::cuda {

enum class AttentionPath : uint8_t {
  generic,       ///< Any type, head size and alignment.
  flash,         ///< On tensor cores.
  wgmma,         ///< The whole operation in one kernel, on Hopper's tensor cores.
  groups,        ///< The same for long plain groups, with no pages.
  decode,        ///< The whole operation in one kernel, for when latency is all that counts.
  packed_few,    ///< Packed pages, decoded into registers.
  packed_flash,  ///< Packed pages, decoded into shared memory.
  store_only,    ///< The layout has no segments.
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
  DType dtype = DType::bf16;
  KvFormat format;           ///< Of the operation's layer.
  size_t skipped_bytes = 0;  ///< Of each page: the packed layers before a plain one.
  /// Whether the results go through the kernel that merges splits and sinks, which writes to no other rows.
  bool is_merged = false;

  static AttentionShape of(const AttentionOp& op);
  bool operator==(const AttentionShape&) const = default;
};

/// What one layout of its chain adds to an operation.
struct AttentionPart {
  AttentionShape shape;
  int layer = 0;  ///< Counted after the skipped bytes.
};

/// The first of them also clears the rows that are in no segment.
void find_parts(const AttentionOp& op, std::span<const KvLayout> layouts, std::vector<AttentionPart>& parts);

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
constexpr int flash_run_keys(int head_size) { return head_size <= 128 ? 64 : 32; }

inline constexpr int kPackedFewQueries = 8;
constexpr int packed_few_warps(int head_size) { return head_size == 512 ? 2 : 4; }
constexpr int packed_few_blocks_per_processor(int head_size) { return head_size == 256 ? 3 : 4; }
/// Of shared memory: room to exchange scores, the decoded keys and values, and the codes of the next.
constexpr size_t packed_flash_bytes(int head_size, int run_bytes) {
  const size_t keys = flash_run_keys(head_size);
  return (head_size == 512 ? 512 * keys : 0) + 2 * keys * (2 * head_size + 16) + keys / kRunSlots * run_bytes;
}

inline constexpr int kWgmmaTileQueries = 64;
constexpr int wgmma_blocks_per_processor(int head_size) { return head_size <= 128 ? 2 : 1; }

/// A layout, arranged for the kernels.
struct AttentionPlan {
  AttentionPath path = AttentionPath::generic;
  int splits = 1;                    ///< Blocks that share the keys of one tile.
  std::vector<int> slots;            ///< One for every key row.
  std::vector<SlotRange> visible;    ///< One for every query row; empty outside the segments.
  std::vector<SlotRange> sinks;      ///< Likewise, or none if no row sees any.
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

struct StagedPart {
  StagedAttention plan;
  const SlotRange* sinks = nullptr;
  PackedPages packed;
  int layer = 0;
  bool is_merged = false;
  bool clears_idle_rows = true;

  constexpr bool is_packed() const { return packed.run_bytes > 0; }
};

}  // namespace impasto::cuda
