#pragma once

#include "backend/cuda/hopper/tma.cuh"
#include "backend/cuda/hopper/wgmma.cuh"
#include "backend/cuda/kernels/attention.cuh"

// What the parts of attention.cu's kernel share.

namespace impasto::cuda {

static_assert(kWgmmaTileQueries == kWgmmaRows && kPageSlots == kWgmmaRows && kPanelCols * 2 == kTileRowBytes);

inline constexpr int kPanelBytes = kPageSlots * kTileRowBytes;
inline constexpr int kGroupWarps = kWarpgroup / kWarp;

/// The names of a block's named barriers.
inline constexpr int kStorersMeet = 1;
inline constexpr int kQueriesReady = 2;
inline constexpr int kScoringDone = 3;
inline constexpr int kLevelReady = 4;  ///< And the next, for odd pages.

template <int kSize>
struct WgmmaShape {
  /// Warpgroups. Below size 256 a second block on the processor does what a second scorer would.
  static constexpr int kScorers = kSize == 256 ? 2 : 1;
  static constexpr int kGatherers = kSize == 512 ? 2 : 1;
  static constexpr int kFirstGatherer = kScorers * kWarpgroup;
  static constexpr int kAttenders = kFirstGatherer + kGatherers * kWarpgroup;
  /// Registers allow a warpgroup just for storing keys only at size 256. Otherwise the gatherers do that first.
  static constexpr int kFirstStorer = kSize == 256 ? kAttenders : kFirstGatherer;
  static constexpr int kThreads = kAttenders + (kSize == 256 ? kWarpgroup : 0);
  static constexpr int kPreparers = kSize >= 256 ? kThreads : kFirstGatherer;  ///< The threads that prepare queries.
  static constexpr int kPanels = kSize / kPanelCols;
  static constexpr int kKeptPanels = kSize == 512 ? 2 : 0;  ///< Of the queries, for which registers have no room.
  static constexpr int kStageBytes = kPanels * kPanelBytes;
  static constexpr unsigned kStages = kSize == 64 ? 8 : kSize == 128 ? 5 : kSize == 256 ? 6 : 3;
};

/// Rows of q and out.
struct QueryPlace {
  int row;
  int head;
};

template <int kSize>
struct AttentionShared {
  using S = WgmmaShape<kSize>;
  static constexpr int kQuads = kWarpgroup / 4;  ///< Each four lanes share two queries.

  /// Laid out like a head in a page: the queries' kept panels, and then the stages, of which the first starts with
  /// the rest of the queries. In the end the block's means are at the start.
  std::byte tiles[S::kKeptPanels * kPanelBytes + S::kStages * S::kStageBytes];
  std::byte shares[2][kPanelBytes];
  float2 fades[2][kQuads];
  float2 levels[S::kScorers > 1 ? kWarpgroup : 1];  ///< On their way from one scorer to the other.
  float4 outcomes[S::kScorers][kQuads];             ///< Two levels and two totals.
  float log_totals[kWgmmaRows];                     ///< log2 of the sum of 2^score.
  QueryPlace places[kWgmmaRows];                    ///< Past the end of the tile, its last query stands in.
  Barrier stage_full[S::kStages];
  Barrier stage_free[S::kStages];
  Barrier shares_full[2];
  Barrier shares_free[2];
  int claimed_chunk[2];

  __device__ void init_barriers() {
    for (unsigned stage = 0; stage < S::kStages; ++stage) {
      stage_full[stage].init(1);
      stage_free[stage].init(2 * kGroupWarps);
    }
    for (int side = 0; side < 2; ++side) {
      shares_full[side].init(kGroupWarps);
      shares_free[side].init(S::kGatherers * kGroupWarps);
    }
    publish_barriers();
    stage_full[0].arrive();  // The queries' turn needs no copy.
  }

  __device__ uint32_t stage(unsigned turn) const {
    return shared_address(tiles) + S::kKeptPanels * kPanelBytes + turn % S::kStages * S::kStageBytes;
  }
  __device__ void await_turn(unsigned turn) { stage_full[turn % S::kStages].wait(turn / S::kStages % 2); }

  /// By each warp of the one or two warpgroups that read it.
  template <int kReaders>
  __device__ void end_turn(unsigned turn) {
    if (lane_index() < 2 / kReaders) stage_free[turn % S::kStages].arrive();
  }
};

/// What a block does: tile z for key-value head y, on every gridDim.x-th page. That way each block of a cluster comes
/// to the new keys last.
///
/// The stages take turns at holding the queries, keys 0, keys 1, values 0, keys 2, values 1 and so on.
struct AttentionWork {
  AttentionTile tile;
  int first_page;
  unsigned pages;

  __device__ explicit AttentionWork(const StagedAttention& plan)
      : tile(plan.tiles[blockIdx.z]),
        first_page(tile.keys.first / kPageSlots + blockIdx.x),
        pages(ceil_div<unsigned>(ceil_div(tile.keys.end, int{kPageSlots}) - first_page, gridDim.x)) {}

  __device__ int page(unsigned index) const { return first_page + index * gridDim.x; }
  __device__ static unsigned key_turn(unsigned index) { return max(2 * index, 1U); }
  __device__ unsigned value_turn(unsigned index) const { return min(2 * index + 3, 2 * pages); }

  __device__ QueryPlace place(const AttentionOp& op, int index) const {
    const unsigned group = op.heads / op.kv_heads;
    const unsigned query = tile.first_query + max(min(index, tile.queries - 1), 0);
    return {static_cast<int>(query / group), static_cast<int>(blockIdx.y * group + query % group)};
  }
};

/// Where a pack is in a stage.
__device__ inline uint32_t pack_offset(unsigned row, unsigned pack) {
  constexpr int kPanelPacks = kPanelCols / kPack;
  return pack / kPanelPacks * kPanelBytes + row * kTileRowBytes + (pack ^ row) % kPanelPacks * kPackBytes;
}

/// The first of a warp's 16 rows in its warpgroup's products.
__device__ inline int first_warp_row() { return threadIdx.x / kWarp % kGroupWarps * 16; }

/// A lane's part in moving packs 2 k and 2 k + 1 of its warp's rows between a stage and a fragment.
__device__ inline uint32_t fragment_offset(int k) {
  return pack_offset(first_warp_row() + lane_index() % 16, 2 * k + lane_index() / 16);
}

/// Rounds columns 16 k to 16 k + 15 of a product's sums into a stage.
template <typename T, int kCount>
__device__ void store_fragment(uint32_t stage, const float (&sums)[kCount], int k) {
  const auto pair = [&](int i) { return pack_pair<T>(sums[8 * k + 2 * i], sums[8 * k + 2 * i + 1]); };
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(stage + fragment_offset(k)),
               "r"(pair(0)), "r"(pair(1)), "r"(pair(2)), "r"(pair(3))
               : "memory");
}

}  // namespace impasto::cuda
