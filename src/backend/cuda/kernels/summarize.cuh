#pragma once

#include <cfloat>

#include "backend/cuda/kernels/ranking.cuh"
#include "backend/sampling.hpp"

// The vocabulary pass cuts a row into groups. One kernel reduces each group with a warp. A second one joins a row's
// groups with a block, and goes back to the logits only for filters and top tokens, and only to the groups that count.

namespace impasto::cuda {

inline constexpr int kLaneTokens = 16;
inline constexpr int kGroupTokens = kLaneTokens * kWarp;

/// With d = (x - the group's best x) / temperature.
struct GroupSummary {
  Ranked best;     ///< By x.
  Ranked drawn;    ///< By d / draw_temperature + noise.
  float total;     ///< The sum of exp(d).
  float weighted;  ///< The sum of d exp(d).
};

/// A lane's tokens come in fours, which is how both memory and the random stream serve them.
__device__ inline int token_of(int group, int index) {
  return group * kGroupTokens + (index / 4 * kWarp + lane_index()) * 4 + index % 4;
}

/// One row of logits and the way it is sampled.
struct LogitRow {
  float* logits;
  int size;
  Draw draw;
  float coldness;       ///< 1 / temperature.
  float draw_coldness;  ///< 1 / (temperature * draw_temperature).

  __device__ LogitRow(const SummarizeOp& op, const Draw* draws, int row)
      : logits(address<float>(op.logits, row)),
        size(op.logits.cols),
        draw(draws[op.first_draw + row]),
        coldness(fminf(1 / draw.temperature, FLT_MAX)),
        draw_coldness(fminf(coldness / draw.draw_temperature, FLT_MAX)) {}

  __device__ int groups() const { return ceil_div(size, int{kGroupTokens}); }
  __device__ bool is_random() const { return draw.draw_temperature > 0; }
  __device__ bool has_top_k() const { return draw.filters.top_k > 0 && draw.filters.top_k < size; }
  __device__ bool is_filtered() const {
    return is_random() && (has_top_k() || draw.filters.top_p < 1 || draw.filters.min_p > 0);
  }

  /// (x - best) / temperature, held above minus infinity so that it can be multiplied by its own exponential.
  __device__ float distance(float x, float best) const {
    const float d = (x - best) * coldness;
    return d < -1000 ? -1000 : d;
  }

  /// A lane's share of a group, with minus infinity past the end of the row.
  __device__ Floats<kLaneTokens> load_group(int group) const {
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
};

/// -ln(-ln(u)). The hardware's logarithm is too coarse near u = 1, where the winners are, so a series takes over there.
__device__ inline float gumbel(uint32_t word) {
  const float u = to_unit(word);
  const float w = 1 - u;
  const float series = w * (1 + w * (1.0F / 2 + w * (1.0F / 3 + w * (1.0F / 4 + w * (1.0F / 5 + w * (1.0F / 6))))));
  return -__logf(w < 0.125F ? series : -__logf(u));
}

}  // namespace impasto::cuda
