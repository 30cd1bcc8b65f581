#pragma once

#include "backend/cuda/hopper/attention.cuh"

namespace impasto::cuda {

/// A scorer's running softmax, for the two queries of which a lane holds a part. A query's level is the score that has
/// a share of 1. It never falls from one page to the next, even when two scorers take turns.
template <int kSize>
class RunningSoftmax {
  using S = WgmmaShape<kSize>;

 public:
  static constexpr int kScores = kPageSlots / 2;

  __device__ RunningSoftmax(const AttentionOp& op, const StagedAttention& plan, const AttentionWork& work,
                            AttentionShared<kSize>& shared)
      : work_(work), shared_(shared) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int row = shared.places[first_warp_row() + 8 * r + lane_index() / 4].row;
      ranges_[r] = plan.visible[row];
      scales_[r] = score_scale(op, row);
    }
  }

  /// For the block's page `index`. Returns what the sums of the pages before must be multiplied by.
  __device__ float2 turn_into_shares(float (&scores)[kScores], unsigned index) {
    const int first_slot = work_.page(index) * kPageSlots;
#pragma unroll
    for (int i = 0; i < kScores; ++i) scores[i] *= scales_[i / 2 % 2];
    if (first_slot < ranges_[1].first || first_slot + kPageSlots > ranges_[0].end) mask(scores, first_slot);
    const float2 best{best_of(scores, 0), best_of(scores, 1)};
    const float2 before = take_levels(index);
    const float2 levels{best.x > before.x + kHeadroom ? best.x : before.x,
                        best.y > before.y + kHeadroom ? best.y : before.y};
    pass_levels(index, levels);
    totals_[0] *= fast_exp2(levels_.x - levels.x);
    totals_[1] *= fast_exp2(levels_.y - levels.y);
    levels_ = levels;
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      scores[i] = fast_exp2(scores[i] - (i / 2 % 2 == 0 ? levels.x : levels.y));
      totals_[i / 2 % 2] += scores[i];
    }
    return {fast_exp2(before.x - levels.x), fast_exp2(before.y - levels.y)};
  }

  __device__ void publish() const {
    const float4 outcome{levels_.x, levels_.y, warp_sum<4>(totals_[0]), warp_sum<4>(totals_[1])};
    if (lane_index() % 4 == 0) shared_.outcomes[threadIdx.x / kWarpgroup][threadIdx.x % kWarpgroup / 4] = outcome;
  }

  /// By each gatherer, once all scorers have published. Returns what turns its sums into means.
  __device__ static float2 conclude(AttentionShared<kSize>& shared) {
    const float4 a = shared.outcomes[0][threadIdx.x % kWarpgroup / 4];
    float4 b{kLeastScore, kLeastScore, 0, 0};
    if constexpr (S::kScorers > 1) b = shared.outcomes[1][threadIdx.x % kWarpgroup / 4];
    const auto join = [&](int r, float level_a, float total_a, float level_b, float total_b) {
      const float level = fmaxf(level_a, level_b);
      const float total = total_a * fast_exp2(level_a - level) + total_b * fast_exp2(level_b - level);
      if (lane_index() % 4 == 0 && thread_index() < S::kFirstGatherer + kWarpgroup) {
        shared.log_totals[first_warp_row() + 8 * r + lane_index() / 4] = level + __log2f(total);
      }
      return total == 0 ? 0 : __fdividef(1, total);
    };
    return {join(0, a.x, a.z, b.x, b.z), join(1, a.y, a.w, b.y, b.w)};
  }

 private:
  /// Shares may reach 2 to this power before the level follows them, so the sums seldom need fading.
  static constexpr float kHeadroom = 8;

  __device__ void mask(float (&scores)[kScores], int first_slot) const {
    first_slot += lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      const SlotRange range = ranges_[i / 2 % 2];
      const int key = i / 4 * 8 + i % 2;
      if (key < range.first - first_slot || key >= range.end - first_slot) scores[i] = -INFINITY;
    }
  }

  __device__ static float best_of(const float (&scores)[kScores], int r) {
    float most[] = {scores[2 * r], scores[2 * r + 1]};
#pragma unroll
    for (int i = 2; i < kScores / 2; ++i) most[i % 2] = fmaxf(most[i % 2], scores[i / 2 * 4 + 2 * r + i % 2]);
    return warp_max<4>(fmaxf(most[0], most[1]));
  }

  __device__ float2 take_levels(unsigned index) const {
    if (S::kScorers == 1 || index == 0) return levels_;
    sync_named(kLevelReady + index % 2, 2 * kWarpgroup);
    return shared_.levels[threadIdx.x % kWarpgroup];
  }

  __device__ void pass_levels(unsigned index, float2 levels) const {
    if (S::kScorers == 1 || index + 1 == work_.pages) return;
    shared_.levels[threadIdx.x % kWarpgroup] = levels;
    arrive_named(kLevelReady + (index + 1) % 2, 2 * kWarpgroup);
  }

  const AttentionWork& work_;
  AttentionShared<kSize>& shared_;
  SlotRange ranges_[2];
  float scales_[2];
  float2 levels_{kLeastScore, kLeastScore};
  float totals_[2] = {};  ///< Of this lane's keys only.
};

}  // namespace impasto::cuda
