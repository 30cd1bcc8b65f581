#include "backend/cuda/kernels/choices.hpp"
#include "backend/cuda/kernels/ranking.cuh"
#include "backend/cuda/operations.hpp"

// A block routes one row, with a thread for each expert. It keeps ranks as keys, with these below every number's.

namespace impasto::cuda {
namespace {

constexpr uint32_t kAbsent = 0;
constexpr uint32_t kIneligible = 1;
constexpr uint32_t kNotANumber = 2;

__device__ uint32_t rank_key(float rank) { return isnan(rank) ? kNotANumber : key_of(rank); }

__device__ float sum_of(const float* first_term, const Terms& terms) {
  constexpr int kBatch = 8;  // These loads are in flight together.
  float sum = 0;
#pragma unroll 1
  for (int first = 0; first < terms.count; first += kBatch) {
#pragma unroll
    for (int j = first; j < first + kBatch; ++j) sum += j < terms.count ? first_term[j * terms.stride] : 0;
  }
  return sum;
}

__device__ float softmax(float logit, bool present) {
  const uint32_t most =
      block_reduce(present ? key_of(logit) : kAbsent, [](uint32_t key) { return __reduce_max_sync(kAllLanes, key); });
  const float share = present ? expf(logit - value_of(most)) : 0;
  return share / block_sum(share);
}

/// How many keys come before the one at `index`: greater ones, and equal ones with a lower index. The keys are absent
/// from `count` up to a multiple of four.
__device__ int place_of(const uint32_t* keys, int count, int index) {
  const uint32_t own = keys[index];
  int place = 0;
#pragma unroll 4
  for (int i = 0; i < count; i += 4) {
    const uint4 four = *reinterpret_cast<const uint4*>(keys + i);
    const auto precedes = [&](uint32_t key, int offset) { return key > own - (i + offset < index ? 1 : 0) ? 1 : 0; };
    place += precedes(four.x, 0) + precedes(four.y, 1) + precedes(four.z, 2) + precedes(four.w, 3);
  }
  return place;
}

__device__ void keep_best_groups(const RouteOp& op, uint32_t* keys) {
  __shared__ alignas(16) uint32_t group_keys[kMostExperts];
  const int size = op.logits.cols / op.groups;
  const int own = thread_index();
  group_keys[own] = kAbsent;
  if (own < op.groups) {
    uint32_t best = kNotANumber;
    uint32_t second = kNotANumber;
    for (int e = own * size; e < (own + 1) * size; ++e) {
      second = max(second, min(best, keys[e]));
      best = max(best, keys[e]);
    }
    group_keys[own] = rank_key(value_of(best) + (size > 1 ? value_of(second) : 0));
  }
  __syncthreads();
  if (own < op.logits.cols && place_of(group_keys, op.groups, own / size) >= op.kept_groups) keys[own] = kIneligible;
  __syncthreads();
}

__global__ void __launch_bounds__(kMostExperts) route_kernel(RouteOp op, Tensor first_term, Terms terms) {
  __shared__ alignas(16) uint32_t keys[kMostExperts];
  __shared__ float chosen_scores[kMostChosenExperts];
  let_next_start();
  const int row = blockIdx.x;
  if (row == 0) {
    prefetch_vector(op.rank_bias);
    prefetch_vector(op.expert_scales);
  }
  await_inputs();

  const bool present = thread_index() < op.logits.cols;
  const int expert = present ? thread_index() : 0;
  const float bias = element_or(op.rank_bias, expert, 0.0F);
  const float expert_scale = element_or(op.expert_scales, expert, 1.0F);
  const float logit = sum_of(address<float>(first_term, row, expert), terms);
  if (present && first_term.data != op.logits.data) *address<float>(op.logits, row, expert) = logit;
  const float score = op.sigmoid ? sigmoid(logit) : softmax(logit, present);
  keys[thread_index()] = present ? rank_key(score + bias) : kAbsent;
  __syncthreads();
  if (op.groups > 1) keep_best_groups(op, keys);

  const int place = place_of(keys, op.logits.cols, expert);
  const bool is_chosen = present && place < op.ids.cols;
  if (is_chosen) chosen_scores[place] = score;
  __syncthreads();
  const float total = warp_sum(lane_index() < op.ids.cols ? chosen_scores[lane_index()] : 0);
  if (!is_chosen) return;
  *address<float>(op.weights, row, place) = score / (op.renormalize ? total + 1e-20F : 1) * op.scale * expert_scale;
  *address<int>(op.ids, row, place) = expert;
}

}  // namespace

void route_by_sum(Stream& stream, const RouteOp& op, const Tensor& first_term, const Terms& terms) {
  stream.launch(route_kernel, {dim3(op.logits.rows), round_up(op.logits.cols, kWarp)}, op, first_term, terms);
}

void enqueue(const Context& context, const RouteOp& op) { route_by_sum(context.stream, op, op.logits, {}); }

}  // namespace impasto::cuda
