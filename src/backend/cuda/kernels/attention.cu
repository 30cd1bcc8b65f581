#include <algorithm>

#include "backend/cuda/hopper/group_attention.hpp"
#include "backend/cuda/kernels/attention.cuh"
#include "backend/cuda/staging.hpp"

namespace impasto::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;

/// Steps 1 and 2, with a warp for each head of q, k and v in row x. It also clears the output rows that see nothing.
template <typename T, int kWidth>
__global__ void prepare_kernel(const __grid_constant__ AttentionOp op, StagedAttention plan) {
  __shared__ Rotation<kMostHeadSize> rotation;
  __shared__ StagedHead<kMostHeadSize> heads[kWarps];
  let_next_start();
  const int row = blockIdx.x;
  const int index = static_cast<int>(blockIdx.y) * kWarps + warp_index();
  const Role role = index < op.heads ? Role::query : index < op.heads + op.kv_heads ? Role::key : Role::value;
  const int head = index - (role == Role::query ? 0 : op.heads) - (role == Role::value ? op.kv_heads : 0);
  if (row == 0) prefetch_norms(op);

  T* target = nullptr;
  int slot = -1;
  bool idle_query = false;
  if (role == Role::query && row < op.q.rows) {
    idle_query = plan.visible[row].end == 0;
    target = address<T>(idle_query ? op.out : op.q, row, head * op.head_size);
  } else if (role != Role::query && head < op.kv_heads && row < op.k.rows && plan.slots[row] >= 0) {
    slot = plan.slots[row];
    target = keys_of_page<T>(op, plan, head, slot / kPageSlots) + (role == Role::value ? value_offset(op) : 0);
  }
  if (static_cast<int>(blockIdx.y) * kWarps < op.heads + op.kv_heads) rotation.compute(op, row);
  await_inputs();

  StagedHead<kMostHeadSize>& staged = heads[warp_index()];
  if (target != nullptr) staged.stage<T, kWidth>(op, role, row, head);
  __syncthreads();
  if (target == nullptr) return;
  for (int col = lane_index() * kWidth; col < op.head_size; col += kWarp * kWidth) {
    store(target + (slot < 0 ? col : offset_in_page(op.head_size, slot, col)),
          idle_query ? Floats<kWidth>{} : staged.finished<kWidth>(op, role, rotation, col));
  }
}

/// Step 3 without tensor cores. A block takes head y of row x, and its warps take turns at the keys.
template <typename T>
__global__ void generic_kernel(AttentionOp op, StagedAttention plan) {
  constexpr int kPerLane = kMostHeadSize / kWarp;
  __shared__ float warp_sums[kWarps][kMostHeadSize];
  __shared__ float warp_most[kWarps];
  __shared__ float warp_total[kWarps];
  begin_kernel();
  const int row = blockIdx.x;
  const int head = blockIdx.y;
  const SlotRange range = plan.visible[row];
  if (range.end == 0) return;
  const T* query = address<T>(op.q, row, head * op.head_size);
  const float scale = score_scale(op, row);

  float sums[kPerLane] = {};
  float most = kLeastScore;
  float total = 0;
  for (int slot = range.first + warp_index(); slot < range.end; slot += kWarps) {
    const T* page = keys_of_page<T>(op, plan, head / (op.heads / op.kv_heads), slot / kPageSlots);
    const auto element = [&](const T* keys_or_values, int col) {
      return static_cast<float>(keys_or_values[offset_in_page(op.head_size, slot, col)]);
    };
    float score = 0;
    for (int col = lane_index(); col < op.head_size; col += kWarp) {
      score += static_cast<float>(query[col]) * element(page, col);
    }
    score = warp_sum(score) * scale;
    const float fade = exp2f(most - fmaxf(most, score));
    most = fmaxf(most, score);
    const float share = exp2f(score - most);
    total = total * fade + share;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int col = i * kWarp + lane_index();
      if (col < op.head_size) sums[i] = sums[i] * fade + share * element(page + value_offset(op), col);
    }
  }

#pragma unroll
  for (int i = 0; i < kPerLane; ++i) warp_sums[warp_index()][i * kWarp + lane_index()] = sums[i];
  if (lane_index() == 0) {
    warp_most[warp_index()] = most;
    warp_total[warp_index()] = total;
  }
  __syncthreads();
  for (int col = thread_index(); col < op.head_size; col += kThreads) {
    const Attended merged = merge(warp_sums, warp_most, warp_total, col);
    *address<T>(op.out, row, head * op.head_size + col) = static_cast<T>(merged.sum / merged.total);
  }
}

template <typename T>
void attend(const Context& context, const AttentionOp& op, const StagedAttention& plan) {
  const auto prepare = AttentionShape::of(op).packed ? prepare_kernel<T, kPack> : prepare_kernel<T, 1>;
  const dim3 heads(std::max(op.q.rows, op.k.rows), ceil_div(op.heads + (op.k ? 2 * op.kv_heads : 0), kWarps));
  context.stream.launch(prepare, {heads, kThreads}, op, plan);
  if (plan.path == AttentionPath::flash) {
    attend_flash(context, op, plan);
  } else {
    context.stream.launch(generic_kernel<T>, {dim3(op.q.rows, op.heads), kThreads}, op, plan);
  }
}

}  // namespace

void enqueue(const Context& context, const AttentionOp& op) {
  const StagedAttention plan = context.staging.attention(op);
  if (plan.path == AttentionPath::decode) {
    attend_decode(context, op, plan);
  } else if (plan.path == AttentionPath::wgmma) {
    attend_wgmma(context, op, plan);
  } else if (plan.path == AttentionPath::groups) {
    attend_groups(context.stream, op, plan);
  } else if (context.dtype == DType::bf16) {
    attend<bf16>(context, op, plan);
  } else if (context.dtype == DType::f16) {
    attend<f16>(context, op, plan);
  } else {
    attend<float>(context, op, plan);
  }
}

}  // namespace impasto::cuda
