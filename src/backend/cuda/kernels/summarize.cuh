#pragma once

#include <cfloat>

#include "backend/cuda/kernels/fast_math.cuh"
#include "backend/cuda/kernels/ranking.cuh"
#include "backend/sampling.hpp"

// The vocabulary pass cuts a row into groups. One kernel reduces each group with a warp. The last one joins a row's
// groups with a block, and goes back to the logits only for filters and top tokens, and only to the groups that count.
// Exponents, logarithms and noise are to base 2.

namespace impasto::cuda {

inline constexpr int kLaneTokens = 16;
inline constexpr int kGroupTokens = kLaneTokens * kWarp;
inline constexpr int kRowWarps = 8;
inline constexpr int kRowThreads = kRowWarps * kWarp;  ///< In a block of any of the kernels.

/// With d the distance of a token from the group's best.
struct GroupSummary {
  Ranked best;     ///< By x.
  Ranked drawn;    ///< By d / draw_temperature + noise, and unfiltered.
  float total;     ///< The sum of 2^d.
  float weighted;  ///< The sum of d 2^d.
};

/// What turns logits into probabilities.
struct alignas(8) Softmax {
  float best;
  float total;
};

/// A lane's tokens come in fours, which is how both memory and the random stream serve them.
__device__ inline int token_of(int group, int index) {
  return group * kGroupTokens + (index / 4 * kWarp + lane_index()) * 4 + index % 4;
}

/// A lane's share of a group, with minus infinity past the end of the row.
__device__ inline Floats<kLaneTokens> load_group(const float* logits, int size, int group) {
  Floats<kLaneTokens> x;
  if ((group + 1) * kGroupTokens <= size && reinterpret_cast<uintptr_t>(logits) % sizeof(float4) == 0) {
#pragma unroll
    for (int i = 0; i < kLaneTokens; i += 4) {
      const float4 four = *reinterpret_cast<const float4*>(logits + token_of(group, i));
      x[i] = four.x;
      x[i + 1] = four.y;
      x[i + 2] = four.z;
      x[i + 3] = four.w;
    }
  } else {
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) x[i] = token_of(group, i) < size ? logits[token_of(group, i)] : -INFINITY;
  }
  return x;
}

/// One row of logits and the way it is sampled.
struct LogitRow {
  float* logits;
  int size;
  Draw draw;
  float coldness;       ///< log2(e) / temperature.
  float draw_coldness;  ///< The same over draw_temperature.

  __device__ LogitRow(const SummarizeOp& op, const Draw* draws, int row)
      : logits(address<float>(op.logits, row)),
        size(op.logits.cols),
        draw(draws[op.first_draw + row]),
        coldness(fminf(kLog2E * fast_reciprocal(draw.temperature), FLT_MAX)),
        draw_coldness(fminf(coldness * fast_reciprocal(draw.draw_temperature), FLT_MAX)) {}

  __device__ int groups() const { return ceil_div(size, int{kGroupTokens}); }
  __device__ bool is_random() const { return draw.draw_temperature > 0; }
  __device__ bool has_top_k() const { return draw.filters.top_k > 0 && draw.filters.top_k < size; }
  __device__ bool is_filtered() const {
    return is_random() && (has_top_k() || draw.filters.top_p < 1 || draw.filters.min_p > 0);
  }

  /// The log of a token's mass beside one that is `gap` above it. It is held above minus infinity so that it can be
  /// multiplied by that mass; a NaN stays one.
  __device__ float distance(float gap) const {
    float d;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(d) : "f"(-gap * coldness), "f"(-1000.0F));
    return d;
  }
  __device__ float mass(float x, float best) const { return fast_exp2(distance(best - x)); }

  __device__ Floats<kLaneTokens> load_group(int group) const { return cuda::load_group(logits, size, group); }

  /// The score that a group's draw has beside the row's best token.
  __device__ Ranked draw_of(const GroupSummary& group, float best) const {
    return Ranked::of(key_of(group.drawn.value() + (group.best.value() - best) * draw_coldness), group.drawn.id());
  }
};

/// -log2(-log2(u)) for u = to_unit(word), which is Gumbel noise but for its unit and a constant. The hardware's
/// logarithm is too coarse near u = 1, where the winners are, so a series takes over there.
__device__ inline float gumbel(uint32_t word) {
  const float u = __uint_as_float(__funnelshift_r(word, 0x7F, 9)) - (1 - 0x1p-24F);
  const float w = 1 - u;
  const float series = w * (kLog2E + w * (kLog2E / 2 + w * (kLog2E / 3 + w * (kLog2E / 4))));
  return -fast_log2(w < 1.0F / 32 ? series : -fast_log2(u));
}

/// The warp's greatest value. A NaN never wins, unless there is nothing else.
__device__ inline Ranked best_of(const Floats<kLaneTokens>& values, int group) {
  float most = values[0];
#pragma unroll
  for (int i = 1; i < kLaneTokens; ++i) most = fmaxf(most, values[i]);
  int offset = 0;
#pragma unroll
  for (int i = kLaneTokens - 1; i >= 0; --i) offset = values[i] == most ? token_of(0, i) - token_of(0, 0) : offset;
  return warp_best(Ranked::of(key_of(isnan(most) ? -INFINITY : most), token_of(group, 0) + offset));
}

/// The warp's draw among tokens that are `gaps` below some logit.
__device__ inline Ranked draw_in_group(const LogitRow& row, Floats<kLaneTokens> gaps, int group, int noise_offset) {
#pragma unroll
  for (int i = 0; i < kLaneTokens; i += 4) {
    const RandomWords random = random_block(row.draw.key, static_cast<uint32_t>(noise_offset + token_of(group, i)) / 4);
    const uint32_t words[] = {random.x, random.y, random.z, random.w};
#pragma unroll
    for (int j = 0; j < 4; ++j) gaps[i + j] = gumbel(words[j]) - gaps[i + j] * row.draw_coldness;
  }
  return best_of(gaps, group);
}

struct RowTotals {
  Ranked argmax;
  float total;
  float weighted;

  __device__ Softmax softmax() const { return {argmax.value(), total}; }
};

/// By a whole block.
__device__ inline RowTotals join_groups(const LogitRow& row, const GroupSummary* groups) {
  Ranked argmax{};
  for (int i = thread_index(); i < row.groups(); i += kRowThreads) argmax.keep_better(groups[i].best);
  argmax = block_best(argmax);
  float2 sums{};
  for (int i = thread_index(); i < row.groups(); i += kRowThreads) {
    const GroupSummary group = groups[i];
    const float d = row.distance(argmax.value() - group.best.value());
    sums.x += fast_exp2(d) * group.total;
    sums.y += fast_exp2(d) * (group.weighted + d * group.total);
  }
  sums = block_reduce(sums, [](float2 own) { return float2{warp_sum(own.x), warp_sum(own.y)}; });
  // The padding beats a row of NaNs.
  return {Ranked::of(argmax.key(), min(argmax.id(), row.size - 1)), sums.x, sums.y};
}

}  // namespace impasto::cuda
