#include <algorithm>

#include "backend/cuda/hopper/group_attention.hpp"
#include "backend/cuda/kernels/attention_packed.cuh"
#include "backend/cuda/staging.hpp"

namespace impasto::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;

/// Steps 1 and 2, with a warp for each head of q, k and v in row x.
template <typename T, int kWidth>
__global__ void prepare_kernel(const __grid_constant__ AttentionOp op, StagedAttention plan) {
  __shared__ Rotation<kMostHeadSize> rotation;
  __shared__ StagedHead<kMostHeadSize> heads[kWarps];
  let_next_start();
  const int row = blockIdx.x;
  const auto [role, head] = HeadRole::of(op, static_cast<int>(blockIdx.y) * kWarps + warp_index());
  if (row == 0) prefetch_norms(op);

  T* target = nullptr;
  int slot = -1;
  bool idle_query = false;
  if (role == Role::query && row < op.q.rows) {
    idle_query = plan.visible[row].end == 0;
    const Tensor& tensor = idle_query ? op.out : op.q;
    if (tensor.data != nullptr) target = address<T>(tensor, row, head * op.head_size);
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

template <typename T>
class PlainSlot {
 public:
  __device__ PlainSlot(const AttentionOp& op, const StagedPart& part, int kv_head, int slot)
      : op_(op), keys_(keys_of_page<T>(op, part.plan, kv_head, slot / kPageSlots)), slot_(slot) {}

  __device__ static float query(const Tensor& q, int row, int col) {
    return static_cast<float>(*address<T>(q, row, col));
  }
  __device__ float key(int col) const { return static_cast<float>(keys_[offset_in_page(op_.head_size, slot_, col)]); }
  __device__ float value(int col) const {
    return static_cast<float>(keys_[value_offset(op_) + offset_in_page(op_.head_size, slot_, col)]);
  }

 private:
  const AttentionOp& op_;
  const T* keys_;
  int slot_;
};

class PackedSlot {
 public:
  __device__ PackedSlot(const AttentionOp& op, const StagedPart& part, int kv_head, int slot)
      : pages_(part.packed), run_(run_of(op, part, kv_head, slot / kRunSlots)), slot_(slot % kRunSlots) {}

  __device__ static float query(const Tensor& q, int row, int col) { return load_one(q, row, col); }
  __device__ float key(int col) const { return decode_element(pages_, pages_.keys, run_, slot_, col); }
  __device__ float value(int col) const { return decode_element(pages_, pages_.values, run_, slot_, col); }

 private:
  const PackedPages& pages_;
  std::byte* run_;
  int slot_;
};

/// A block takes head y of row x, and its warps take turns at the keys.
template <typename Slot>
__global__ void generic_kernel(const __grid_constant__ AttentionOp op, const __grid_constant__ StagedPart part,
                               const SlotRange* ranges, Splits split) {
  constexpr int kPerLane = kMostHeadSize / kWarp;
  __shared__ float warp_sums[kWarps][kMostHeadSize];
  __shared__ float warp_most[kWarps];
  __shared__ float warp_total[kWarps];
  begin_kernel();
  const int row = blockIdx.x;
  const int head = blockIdx.y;
  if (part.plan.visible[row].end == 0) return;
  const SlotRange range = ranges[row];
  const float scale = score_scale(op, row);

  float sums[kPerLane] = {};
  float most = kLeastScore;
  float total = 0;
  for (int slot = range.first + warp_index(); slot < range.end; slot += kWarps) {
    const Slot stored(op, part, head / (op.heads / op.kv_heads), slot);
    float score = 0;
    for (int col = lane_index(); col < op.head_size; col += kWarp) {
      score += Slot::query(op.q, row, head * op.head_size + col) * stored.key(col);
    }
    score = warp_sum(score) * scale;
    const float fade = exp2f(most - fmaxf(most, score));
    most = fmaxf(most, score);
    const float share = exp2f(score - most);
    total = total * fade + share;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int col = i * kWarp + lane_index();
      if (col < op.head_size) sums[i] = sums[i] * fade + share * stored.value(col);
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
    store_one(split.means, row, head * (split.means.cols / op.heads) + col, merged.mean());
    if (col == 0 && split.log_totals != nullptr) split.log_totals[row * op.heads + head] = merged.log_total();
  }
}

template <typename T>
auto prepare_kernel_for(const AttentionOp& op) {
  return AttentionShape::of(op).packed ? prepare_kernel<T, kPack> : prepare_kernel<T, 1>;
}

void attend(const Context& context, const AttentionOp& op, const StagedPart& part) {
  const StagedAttention& plan = part.plan;
  if (part.is_merged) {
    attend_merged(context, op, part);
  } else if (plan.path == AttentionPath::decode) {
    attend_decode(context, op, plan);
  } else if (plan.path == AttentionPath::wgmma) {
    attend_wgmma(context, op, plan);
  } else if (plan.path == AttentionPath::groups) {
    attend_groups(context.stream, op, plan);
  } else if (plan.path == AttentionPath::flash) {
    prepare_plain(context, op, plan);
    attend_flash(context, op, plan);
  } else {
    prepare_plain(context, op, plan);
    attend_generic(context, op, part, plan.visible, {op.out});
  }
}

}  // namespace

void prepare_plain(const Context& context, const AttentionOp& op, const StagedAttention& plan) {
  auto kernel = prepare_kernel_for<float>(op);
  if (context.dtype == DType::bf16) kernel = prepare_kernel_for<bf16>(op);
  if (context.dtype == DType::f16) kernel = prepare_kernel_for<f16>(op);
  const dim3 heads(std::max(op.q.rows, op.k.rows), ceil_div(HeadRole::count(op), kWarps));
  context.stream.launch(kernel, {heads, kThreads}, op, plan);
}

void attend_generic(const Context& context, const AttentionOp& op, const StagedPart& part, const SlotRange* ranges,
                    const Splits& split) {
  auto kernel = generic_kernel<PlainSlot<float>>;
  if (context.dtype == DType::bf16) kernel = generic_kernel<PlainSlot<bf16>>;
  if (context.dtype == DType::f16) kernel = generic_kernel<PlainSlot<f16>>;
  if (part.is_packed()) kernel = generic_kernel<PackedSlot>;
  context.stream.launch(kernel, {dim3(op.q.rows, op.heads), kThreads}, op, part, ranges, split);
}

void enqueue(const Context& context, const AttentionOp& op) {
  for (const StagedPart& part : context.staging.attention(op)) {
    AttentionOp own = op;
    own.layer = part.layer;
    attend(context, own, part);
  }
}

}  // namespace impasto::cuda
