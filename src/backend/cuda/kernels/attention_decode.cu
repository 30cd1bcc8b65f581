// A whole AttentionOp in one kernel, for a few rows that see no new key but their own. Needs sm_90.
//
// A cluster takes one query head of one row. Its blocks share the keys, and merge through the first block's shared
// memory. Each key goes to a team of lanes that holds one pack apiece.

#include "backend/cuda/kernels/attention.cuh"

namespace impasto::cuda {
namespace {

constexpr int kThreads = 256;
/// A cluster must fit in one group of processors. Some groups of an H100 have room for two of six, but not of eight.
constexpr int kCluster = 6;

#if __CUDA_ARCH__ >= 900

constexpr int kBatch = 8;  ///< Keys that a team has in flight.

template <int kParts, int kSize>
struct Parts {
  alignas(16) float sums[kParts][kSize];
  float most[kParts];
  float total[kParts];
};

__device__ void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

template <typename T, int kSize>
__device__ T* key_address(const AttentionOp& op, const StagedAttention& plan, int kv_head, int slot, int col) {
  return keys_of_page<T>(op, plan, kv_head, slot / kPageSlots) + offset_in_page(kSize, slot, col);
}

/// One lane's packs of a batch of keys and values, `kStride` slots apart.
template <typename T, int kSize, int kStride>
struct Batch {
  uint4 keys[kBatch];
  uint4 values[kBatch];

  __device__ void fetch(const AttentionOp& op, const StagedAttention& plan, int kv_head, int first, int end, int col) {
    const T* sources[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      sources[i] = key_address<T, kSize>(op, plan, kv_head, min(first + i * kStride, end - 1), col);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      keys[i] = values[i] = {};
      if (first + i * kStride >= end) continue;
      keys[i] = __ldcg(reinterpret_cast<const uint4*>(sources[i]));
      values[i] = __ldcg(reinterpret_cast<const uint4*>(sources[i] + value_offset(op)));
    }
  }
};

/// A team's running attention, of which each lane holds one pack.
template <typename T, int kLanes>
struct Running {
  Floats<kPack> sums{};
  float most = kLeastScore;
  float total = 0;

  template <int kStride>
  __device__ void add(const Floats<kPack>& query, float scale, const Batch<T, kLanes * kPack, kStride>& batch,
                      int first, int end) {
    float scores[kBatch];
    const float before = most;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const Floats<kPack> key = unpack<T>(batch.keys[i]);
      float score = 0;
#pragma unroll
      for (int j = 0; j < kPack; ++j) score += query[j] * key[j];
      score = warp_sum<kLanes>(score) * scale;
      scores[i] = first + i * kStride < end ? score : -INFINITY;
      most = fmaxf(most, scores[i]);
    }
    const float fade = exp2f(before - most);
    total *= fade;
#pragma unroll
    for (int j = 0; j < kPack; ++j) sums[j] *= fade;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float share = exp2f(scores[i] - most);
      const Floats<kPack> value = unpack<T>(batch.values[i]);
      total += share;
#pragma unroll
      for (int j = 0; j < kPack; ++j) sums[j] += share * value[j];
    }
  }
};

template <typename T, int kSize>
__device__ void decode(const AttentionOp& op, const StagedAttention& plan) {
  constexpr int kLanes = kSize / kPack;
  constexpr int kTeams = kThreads / kLanes;
  constexpr int kStride = kTeams * kCluster;
  __shared__ Rotation<kSize> rotation;
  __shared__ StagedHead<kSize> heads[3];  // By Role.
  __shared__ Parts<kTeams, kSize> teams;
  __shared__ Parts<kCluster, kSize> blocks;

  let_next_start();
  const int rank = blockIdx.x;
  const int head = blockIdx.y;
  const int row = blockIdx.z;
  const int group = op.heads / op.kv_heads;
  const int kv_head = head / group;
  const int team = thread_index() / kLanes;
  const int col = thread_index() % kLanes * kPack;
  const SlotRange range = plan.visible[row];
  const int own_slot = op.k.data != nullptr ? plan.slots[row] : -1;
  // Of all the teams that could need the row's own key, one stores it.
  const bool stores = own_slot >= 0 && rank == kCluster - 1 && team == kTeams - 1 && head % group == 0;
  T* stored = stores ? key_address<T, kSize>(op, plan, kv_head, own_slot, col) : nullptr;
  const int offset = rank * kTeams + team;

  // All that does not depend on the product before this kernel happens while that still runs.
  prefetch_norms(op);
  rotation.compute(op, row);
  if (!plan.cache_is_settled) await_inputs();
  Batch<T, kSize, kStride> batch;
  if (range.end > 0) batch.fetch(op, plan, kv_head, range.first + offset, range.end, col);
  for (int slot = range.first + offset + (kBatch + head % group) * kStride; slot < range.end; slot += group * kStride) {
    const T* key = key_address<T, kSize>(op, plan, kv_head, slot, col);
    prefetch(key);
    prefetch(key + value_offset(op));
  }
  sync_cluster();  // A block's shared memory may be written only once it has started.
  await_inputs();

  const float scale = score_scale(op, row);
  if (warp_index() < (own_slot >= 0 ? 3 : 1)) {
    const auto role = static_cast<Role>(warp_index());
    heads[warp_index()].template stage<T, kPack>(op, role, row, role == Role::query ? head : kv_head);
  }
  __syncthreads();
  const auto finished = [&](Role role) {
    return heads[static_cast<int>(role)].template finished<kPack>(op, role, rotation, col);
  };
  const Floats<kPack> query = finished(Role::query);
  uint4 own_key{};
  uint4 own_value{};
  if (stores || (own_slot >= 0 && (own_slot - range.first - offset) % kStride == 0)) {
    own_key = pack<T>(finished(Role::key));
    own_value = pack<T>(finished(Role::value));
  }
  if (stores) {
    *reinterpret_cast<uint4*>(stored) = own_key;
    *reinterpret_cast<uint4*>(stored + value_offset(op)) = own_value;
  }

  Running<T, kLanes> running;
  for (int start = range.first; start < range.end; start += kBatch * kStride) {
    if (start != range.first) batch.fetch(op, plan, kv_head, start + offset, range.end, col);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (start + offset + i * kStride != own_slot) continue;  // The cache may not have that one yet.
      batch.keys[i] = own_key;
      batch.values[i] = own_value;
    }
    running.add(query, scale, batch, start + offset, range.end);
  }

  store(teams.sums[team] + col, running.sums);
  if (col == 0) {
    teams.most[team] = running.most;
    teams.total[team] = running.total;
  }
  __syncthreads();
  const int out_col = thread_index();
  if (out_col < kSize) {
    const Attended merged = merge(teams.sums, teams.most, teams.total, out_col);
    auto* first_block = static_cast<Parts<kCluster, kSize>*>(__cluster_map_shared_rank(&blocks, 0));
    first_block->sums[rank][out_col] = merged.sum;
    if (out_col == 0) {
      first_block->most[rank] = merged.most;
      first_block->total[rank] = merged.total;
    }
  }
  sync_cluster();
  if (rank != 0 || out_col >= kSize) return;
  const Attended merged = merge(blocks.sums, blocks.most, blocks.total, out_col);
  *address<T>(op.out, row, head * kSize + out_col) = static_cast<T>(range.end == 0 ? 0 : merged.sum / merged.total);
}

#endif

template <typename T, int kSize>
__global__ void __launch_bounds__(kThreads, 2)
    decode_kernel(const __grid_constant__ AttentionOp op, const __grid_constant__ StagedAttention plan) {
#if __CUDA_ARCH__ >= 900
  decode<T, kSize>(op, plan);
#endif
}

template <typename T>
auto kernel_for(int head_size) {
  return head_size == 64 ? decode_kernel<T, 64> : head_size == 128 ? decode_kernel<T, 128> : decode_kernel<T, 256>;
}

}  // namespace

void attend_decode(const Context& context, const AttentionOp& op, const StagedAttention& plan) {
  const auto kernel = context.dtype == DType::bf16 ? kernel_for<bf16>(op.head_size) : kernel_for<f16>(op.head_size);
  context.stream.launch(
      kernel, {.blocks = dim3(kCluster, op.heads, op.q.rows), .threads = kThreads, .cluster = kCluster}, op, plan);
}

}  // namespace impasto::cuda
