#pragma once

#include "backend/cuda/kernels/attention.cuh"
#include "backend/cuda/kernels/tensor_core.cuh"

// The arithmetic of the flash kernels, on runs of keys and values in shared memory.

namespace impasto::cuda {

inline constexpr int kWarpQueries = 16;

template <int kSize>
struct FlashShape {
  static constexpr int kThreads = flash_threads(kSize);
  static constexpr int kHalves = kThreads / kWarp * kWarpQueries / flash_tile_queries(kSize);
  static constexpr int kWarpCols = kSize / kHalves;
  static constexpr int kKeys = flash_run_keys(kSize);       ///< In a run, which never crosses a page.
  static constexpr int kRowBytes = kSize * 2 + kPackBytes;  ///< The extra pack spreads the rows over the banks.
  static constexpr int kRunBytes = kKeys * kRowBytes;
  static constexpr int kExchangeBytes = kHalves > 1 ? kThreads* kKeys / 2 * 4 : 0;
};

/// One of the two queries of which a lane holds a part.
struct LaneQuery {
  int row = -1;  ///< Negative past the end of the tile.
  int head = 0;
  SlotRange range;
  float scale = 0;
  float most = kLeastScore;
  float total = 0;  ///< Of this lane's keys only.
};

/// A warp's 16 queries, and what they have gathered so far.
template <typename T, int kSize>
class WarpAttention {
  using S = FlashShape<kSize>;

 public:
  __device__ WarpAttention(const AttentionOp& op, const StagedAttention& plan, const AttentionTile& tile, int kv_head) {
    const int group = op.heads / op.kv_heads;
    const T* sources[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int index = first_query() + r * 8 + lane_index() / 4;
      const int query = tile.first_query + min(index, tile.queries - 1);
      const int row = query / group;
      queries_[r] = {index < tile.queries ? row : -1, kv_head * group + query % group, plan.visible[row],
                     score_scale(op, row)};
      sources[r] = address<T>(op.q, row, queries_[r].head * kSize + first_col() + lane_index() % 4 * kPack);
    }
#pragma unroll
    for (int k = 0; k < S::kWarpCols / 16; k += 2) {
      const uint4 upper = transpose_quad(*reinterpret_cast<const uint4*>(sources[0] + k * 16));
      const uint4 lower = transpose_quad(*reinterpret_cast<const uint4*>(sources[1] + k * 16));
      fragments_[k] = {upper.x, lower.x, upper.y, lower.y};
      fragments_[k + 1] = {upper.z, lower.z, upper.w, lower.w};
    }
  }

  __device__ static int first_query() { return warp_index() / S::kHalves * kWarpQueries; }

  __device__ void score(uint32_t keys, float4* exchange) {
    const int lane = lane_index();
    keys += (lane % 8 + lane / 16 * 8) * S::kRowBytes + (first_col() + lane / 8 % 2 * 8) * sizeof(T);
#pragma unroll
    for (int n = 0; n < S::kKeys / 8; ++n) scores_[n][0] = scores_[n][1] = scores_[n][2] = scores_[n][3] = 0;
#pragma unroll
    for (int k = 0; k < S::kWarpCols / 16; ++k) {
#pragma unroll
      for (int n = 0; n < S::kKeys / 8; n += 2) {
        const uint4 b = load_blocks(keys + n * 8 * S::kRowBytes + k * 16 * sizeof(T));
        multiply_add<T>(scores_[n], fragments_[k], b.x, b.y);
        multiply_add<T>(scores_[n + 1], fragments_[k], b.z, b.w);
      }
    }
    if constexpr (S::kHalves > 1) {
#pragma unroll
      for (int n = 0; n < S::kKeys / 8; ++n) {
        exchange[n * S::kThreads + thread_index()] = {scores_[n][0], scores_[n][1], scores_[n][2], scores_[n][3]};
      }
    }
  }

  /// After a barrier since score().
  __device__ void gather(uint32_t values, const float4* exchange, int first_slot) {
    if constexpr (S::kHalves > 1) add_other_half(exchange);
    turn_scores_into_shares(first_slot);
    values += lane_index() % 16 * S::kRowBytes + (first_col() + lane_index() / 16 * 8) * sizeof(T);
#pragma unroll
    for (int k = 0; k < S::kKeys / 16; ++k) {
      const float (&left)[4] = scores_[2 * k];
      const float (&right)[4] = scores_[2 * k + 1];
      const uint4 shares{pack_pair<T>(left[0], left[1]), pack_pair<T>(left[2], left[3]),
                         pack_pair<T>(right[0], right[1]), pack_pair<T>(right[2], right[3])};
#pragma unroll
      for (int n = 0; n < S::kWarpCols / 8; n += 2) {
        const uint4 b = load_blocks_transposed(values + k * 16 * S::kRowBytes + n * 8 * sizeof(T));
        multiply_add<T>(sums_[n], shares, b.x, b.y);
        multiply_add<T>(sums_[n + 1], shares, b.z, b.w);
      }
    }
  }

  __device__ void write(const AttentionOp& op, const Splits& splits, int split) const {
    const int col = first_col() + lane_index() % 4 * kPack;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const LaneQuery& query = queries_[r];
      const float total = warp_sum<4>(query.total);
      const float gain = total == 0 ? 0 : 1 / total;
      const int row = split * op.q.rows + query.row;
      T* target = address<T>(splits.means, row, query.head * kSize + col);
#pragma unroll
      for (int n = 0; n < S::kWarpCols / 8; n += 4) {
        const auto pair = [&](int i) {
          return pack_pair<T>(sums_[n + i][2 * r] * gain, sums_[n + i][2 * r + 1] * gain);
        };
        const uint4 words = transpose_quad({pair(0), pair(1), pair(2), pair(3)});
        if (query.row >= 0) *reinterpret_cast<uint4*>(target + n * 8) = words;
      }
      if (splits.log_totals != nullptr && query.row >= 0 && col == 0) {
        splits.log_totals[row * op.heads + query.head] = query.most + log2f(total);
      }
    }
  }

 private:
  __device__ static int first_col() { return warp_index() % S::kHalves * S::kWarpCols; }

  __device__ void add_other_half(const float4* exchange) {
#pragma unroll
    for (int n = 0; n < S::kKeys / 8; ++n) {
      const float4 other = exchange[n * S::kThreads + (thread_index() ^ kWarp)];
      scores_[n][0] += other.x;
      scores_[n][1] += other.y;
      scores_[n][2] += other.z;
      scores_[n][3] += other.w;
    }
  }

  __device__ void turn_scores_into_shares(int first_slot) {
    float fades[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      LaneQuery& query = queries_[r];
      const int first = query.range.first - first_slot - lane_index() % 4 * 2;
      const int end = query.range.end - first_slot - lane_index() % 4 * 2;
      float most = query.most;
#pragma unroll
      for (int i = 0; i < S::kKeys / 4; ++i) {
        const int key = i / 2 * 8 + i % 2;
        float& score = scores_[i / 2][2 * r + i % 2];
        score = key >= first && key < end ? score * query.scale : -INFINITY;
        most = fmaxf(most, score);
      }
      most = warp_max<4>(most);
      fades[r] = fast_exp2(query.most - most);
      query.most = most;
      query.total *= fades[r];
#pragma unroll
      for (int i = 0; i < S::kKeys / 4; ++i) {
        float& score = scores_[i / 2][2 * r + i % 2];
        score = fast_exp2(score - most);
        query.total += score;
      }
    }
    if (__all_sync(kAllLanes, fades[0] == 1 && fades[1] == 1)) return;
#pragma unroll
    for (int n = 0; n < S::kWarpCols / 8; ++n) {
#pragma unroll
      for (int i = 0; i < 4; ++i) sums_[n][i] *= fades[i / 2];
    }
  }

  LaneQuery queries_[2];
  uint4 fragments_[S::kWarpCols / 16];
  float scores_[S::kKeys / 8][4];
  float sums_[S::kWarpCols / 8][4] = {};
};

}  // namespace impasto::cuda
