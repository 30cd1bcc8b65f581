#include "backend/cuda/kernels/ranking.cuh"
#include "backend/cuda/operations.hpp"

// A warp routes one row. It keeps each expert's rank as a key, with these three below every number's.

namespace impasto::cuda {
namespace {

constexpr uint32_t kTaken = 0;
constexpr uint32_t kIneligible = 1;
constexpr uint32_t kNotANumber = 2;

__device__ uint32_t rank_key(float rank) { return isnan(rank) ? kNotANumber : key_of(rank); }

__device__ void compute_scores(const RouteOp& op, int row, float* scores) {
  const int experts = op.logits.cols;
  float most = -INFINITY;
#pragma unroll 4
  for (int e = lane_index(); e < experts; e += kWarp) {
    scores[e] = *address<float>(op.logits, row, e);
    most = fmaxf(most, scores[e]);
  }
  most = warp_max(most);
  float total = 0;
  for (int e = lane_index(); e < experts; e += kWarp) {
    scores[e] = op.sigmoid ? sigmoid(scores[e]) : expf(scores[e] - most);
    total += scores[e];
  }
  if (op.sigmoid) return;
  total = warp_sum(total);
  for (int e = lane_index(); e < experts; e += kWarp) scores[e] /= total;
}

/// The index of the best key, which is then marked as taken. A lane touches only its own keys.
__device__ int take_best(uint32_t* keys, int count) {
  Ranked best{};
  for (int i = lane_index(); i < count; i += kWarp) best.keep_better(Ranked::of(keys[i], i));
  const int index = warp_best(best).id();
  if (index % kWarp == lane_index()) keys[index] = kTaken;
  return index;
}

__device__ void keep_best_groups(const RouteOp& op, uint32_t* keys, uint32_t* group_keys) {
  const int size = op.logits.cols / op.groups;
  __syncwarp();
  for (int group = lane_index(); group < op.groups; group += kWarp) {
    uint32_t best = kNotANumber;
    uint32_t second = kNotANumber;
    for (int e = group * size; e < (group + 1) * size; ++e) {
      second = max(second, min(best, keys[e]));
      best = max(best, keys[e]);
    }
    group_keys[group] = rank_key(value_of(best) + (size > 1 ? value_of(second) : 0));
  }
  for (int i = 0; i < op.kept_groups; ++i) take_best(group_keys, op.groups);
  __syncwarp();
  for (int e = lane_index(); e < op.logits.cols; e += kWarp) {
    if (group_keys[e / size] != kTaken) keys[e] = kIneligible;
  }
}

__global__ void route_kernel(RouteOp op) {
  __shared__ float scores[kMostExperts];
  __shared__ uint32_t keys[kMostExperts];
  __shared__ uint32_t group_keys[kMostExperts];
  let_next_start();
  const int row = blockIdx.x;
  if (row == 0) {
    prefetch_vector(op.rank_bias);
    prefetch_vector(op.expert_scales);
  }
  await_inputs();

  compute_scores(op, row, scores);
  for (int e = lane_index(); e < op.logits.cols; e += kWarp) {
    keys[e] = rank_key(scores[e] + element_or(op.rank_bias, e, 0.0F));
  }
  if (op.groups > 1) keep_best_groups(op, keys, group_keys);

  int id = 0;  // Lane j keeps choice j.
  for (int j = 0; j < op.ids.cols; ++j) {
    const int best = take_best(keys, op.logits.cols);
    if (j == lane_index()) id = best;
  }
  __syncwarp();
  const bool has_choice = lane_index() < op.ids.cols;
  const float score = has_choice ? scores[id] : 0;
  const float divisor = op.renormalize ? warp_sum(score) + 1e-20F : 1;
  if (!has_choice) return;
  *address<float>(op.weights, row, lane_index()) = score / divisor * op.scale * element_or(op.expert_scales, id, 1.0F);
  *address<int>(op.ids, row, lane_index()) = id;
}

}  // namespace

void enqueue(const Context& context, const RouteOp& op) {
  context.stream.launch(route_kernel, {dim3(op.logits.rows), kWarp}, op);
}

}  // namespace impasto::cuda
