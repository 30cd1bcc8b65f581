// A whole AttentionOp in one kernel, on Hopper's warpgroup products.
//
// A warpgroup that scores keeps 64 queries in its registers, multiplies them by a page of keys at a time and turns the
// scores into shares. One that gathers keeps the sums and multiplies the shares by the values, during the next softmax.
// The block prepares its queries first, and stores its share of the new keys and values while the old ones are under
// way. The blocks of a cluster split the pages, and merge through each other's shared memory.

#include "backend/cuda/hopper/attention_pages.cuh"
#include "backend/cuda/hopper/attention_softmax.cuh"

namespace impasto::cuda {
namespace {

__device__ void arrive_as_warp(Barrier& barrier) {
  __syncwarp();
  if (lane_index() == 0) barrier.arrive();
}

template <typename T, int kSize>
__device__ void score(const AttentionOp& op, const StagedAttention& plan, const AttentionWork& work,
                      AttentionShared<kSize>& shared) {
  using S = WgmmaShape<kSize>;
  constexpr int kSteps = kSize / 16;
  constexpr int kKeptSteps = S::kKeptPanels * kPanelCols / 16;
  // A lone scorer hands over its shares only behind its next products, or the gatherers' would hold those up.
  constexpr bool kDefers = S::kScorers == 1;
  RunningSoftmax<kSize> softmax(op, plan, work, shared);
  sync_named(kQueriesReady, S::kPreparers);
  const Operand kept = Operand::of_rows(shared_address(shared.tiles));
  uint4 queries[kSteps];
#pragma unroll
  for (int k = kKeptSteps; k < kSteps; ++k) queries[k] = load_blocks(shared_address(shared.tiles) + fragment_offset(k));
  fence_shared_for_async();
  __syncwarp();
  shared.template end_turn<S::kScorers>(0);

  for (unsigned index = S::kScorers > 1 ? warpgroup_index() : 0; index < work.pages; index += S::kScorers) {
    float scores[RunningSoftmax<kSize>::kScores];
    const unsigned side = index % 2;
    const Operand keys = Operand::of_rows(shared.stage(work.key_turn(index)));
    shared.await_turn(work.key_turn(index));
    begin_products();
#pragma unroll
    for (int k = 0; k < kSteps; ++k) {
      const uint32_t offset = k / 4 * kPanelBytes + k % 4 * kWgmmaDepthBytes;
      if (k < kKeptSteps) {
        Wgmma<T, kPageSlots>::multiply(scores, kept + offset, keys + offset, k > 0);
      } else {
        Wgmma<T, kPageSlots>::multiply(scores, queries[k], keys + offset, k > 0);
      }
    }
    commit_products();
    if (kDefers && index > 0) arrive_as_warp(shared.shares_full[side ^ 1]);
    if (S::kScorers == 1) shared.shares_free[side].wait(index / 2 % 2 ^ 1);
    await_products<0>();
    pin(scores);
    shared.template end_turn<1>(work.key_turn(index));

    const float2 fades = softmax.turn_into_shares(scores, index);
    if (S::kScorers > 1) shared.shares_free[side].wait(index / 2 % 2 ^ 1);
#pragma unroll
    for (int k = 0; k < kPageSlots / 16; ++k) store_fragment<T>(shared_address(shared.shares[side]), scores, k);
    if (lane_index() % 4 == 0) shared.fades[side][threadIdx.x % kWarpgroup / 4] = fades;
    fence_shared_for_async();
    if (!kDefers || index + 1 == work.pages) arrive_as_warp(shared.shares_full[side]);
  }
  softmax.publish();
  arrive_named(kScoringDone, S::kAttenders);
}

template <int kCount>
__device__ void multiply_rows(float (&sums)[kCount], float2 factors) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sums[i] *= i / 2 % 2 == 0 ? factors.x : factors.y;
}

/// Leaves the block's means at the start of the tiles.
template <typename T, int kSize>
__device__ void gather(const AttentionWork& work, PageLoader<T, kSize>& loader, AttentionShared<kSize>& shared) {
  using S = WgmmaShape<kSize>;
  constexpr int kCols = kSize / S::kGatherers;
  // One instruction must fit in the registers that a thread starts with.
  constexpr int kProductCols = kSize == 256 ? kCols / 2 : kCols;
  const uint32_t own_cols = S::kGatherers > 1 ? (warpgroup_index() - S::kScorers) * S::kStageBytes / 2 : 0;

  float sums[kCols / 2] = {};
  for (unsigned index = 0; index < work.pages; ++index) {
    if (index == 0 || S::kStages < 4) loader.load_after(2 * index + 1);
    const unsigned side = index % 2;
    const Operand shares = Operand::of_rows(shared_address(shared.shares[side]));
    const Operand values = Operand::of_columns(shared.stage(work.value_turn(index)) + own_cols, kPanelBytes);
    shared.shares_full[side].wait(index / 2 % 2);
    const float2 fades = shared.fades[side][threadIdx.x % kWarpgroup / 4];
    shared.await_turn(work.value_turn(index));
    if (index > 0 && __any_sync(kAllLanes, fades.x != 1 || fades.y != 1)) multiply_rows(sums, fades);

    pin(sums);
    begin_products();
#pragma unroll
    for (int k = 0; k < kPageSlots / 16; ++k) {
#pragma unroll
      for (int col = 0; col < kCols; col += kProductCols) {
        Wgmma<T, kProductCols>::template multiply<true>(
            reinterpret_cast<float (&)[kProductCols / 2]>(sums[col / 2]), shares + k * kWgmmaDepthBytes,
            values + (col / kPanelCols * kPanelBytes + k * 16 * kTileRowBytes), true);
      }
    }
    commit_products();
    loader.load_after(2 * index + 2);
    await_products<0>();
    pin(sums);
    shared.template end_turn<S::kGatherers>(work.value_turn(index));
    arrive_as_warp(shared.shares_free[side]);
  }

  sync_named(kScoringDone, S::kAttenders);  // Nor does any warp still read values, then.
  multiply_rows(sums, RunningSoftmax<kSize>::conclude(shared));
#pragma unroll
  for (int k = 0; k < kCols / 16; ++k) store_fragment<T>(shared_address(shared.tiles) + own_cols, sums, k);
}

/// Each block of the cluster takes its share of the tile's output from all of them.
template <typename T, int kSize>
__device__ void merge_splits(const AttentionOp& op, int queries, const AttentionShared<kSize>& shared) {
  constexpr unsigned kPacks = kSize / kPack;
  constexpr int kTogether = WgmmaShape<kSize>::kThreads / kPacks;
  constexpr int kBatch = ceil_div(kWgmmaRows / 2, kTogether);
  const unsigned pack = threadIdx.x % kPacks;
  const int stride = gridDim.x * kTogether;
  for (int first = blockIdx.x * kTogether + threadIdx.x / kPacks; first < queries; first += kBatch * stride) {
    MergedMeans merged[kBatch];
    const auto add = [&](const AttentionShared<kSize>& split) {
      uint4 means[kBatch] = {};
      float log_totals[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * stride >= queries) continue;
        means[i] = *reinterpret_cast<const uint4*>(split.tiles + pack_offset(first + i * stride, pack));
        log_totals[i] = split.log_totals[first + i * stride];
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) merged[i].add(unpack<T>(means[i]), log_totals[i]);
    };
    add(shared);  // Mapped, even a block's own memory would be read through the slow network.
#pragma unroll 1
    for (unsigned other = blockIdx.x + 1; other < blockIdx.x + gridDim.x; ++other) {
      const unsigned rank = other < gridDim.x ? other : other - gridDim.x;
      add(*static_cast<const AttentionShared<kSize>*>(__cluster_map_shared_rank(&shared, rank)));
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * stride >= queries) continue;
      const QueryPlace place = shared.places[first + i * stride];
      store(address<T>(op.out, place.row, place.head * kSize + pack * kPack), merged[i].means());
    }
  }
}

template <typename T, int kSize>
__global__ void __launch_bounds__(WgmmaShape<kSize>::kThreads, wgmma_blocks_per_processor(kSize))
    attention_kernel(const __grid_constant__ AttentionOp op, const __grid_constant__ StagedAttention plan) {
  using S = WgmmaShape<kSize>;
  auto& shared = aligned_shared<AttentionShared<kSize>>();
  let_next_start();
  if (thread_index() == S::kThreads - 1) shared.init_barriers();
  const AttentionWork work(plan);
  if (work.tile.queries == 0 && blockIdx.z > 0) return;  // Somebody has to store the keys.
  if (thread_index() < kWgmmaRows) shared.places[thread_index()] = work.place(op, thread_index());
  __syncthreads();

  PageLoader<T, kSize> loader(op, plan, work, shared);
  loader.load_early();
  const KeyStore<T, kSize> store(op, plan);
  const int first_claim = store.first_claim();
  if (warpgroup_index() < S::kPreparers / kWarpgroup) {
    prepare_queries<T>(op, work.tile.queries, shared);
    if (warpgroup_index() >= S::kScorers) arrive_named(kQueriesReady, S::kPreparers);
  }
  if (warpgroup_index() < S::kScorers) {
    if constexpr (kSize == 512) grow_registers<184>();
    score<T>(op, plan, work, shared);
  } else if (S::kThreads == S::kAttenders || warpgroup_index() < S::kAttenders / kWarpgroup) {
    if constexpr (kSize == 256) grow_registers<160>();
    if constexpr (kSize == 512) shrink_registers<160>();
    if constexpr (S::kThreads == S::kAttenders) store.work(first_claim, shared.claimed_chunk);
    await_inputs();
    gather(work, loader, shared);
  } else {
    shrink_registers<96>();
    store.work(first_claim, shared.claimed_chunk);
  }
  sync_cluster();
  merge_splits<T>(op, work.tile.queries, shared);
  // A block's shared memory must outlast the others' reading of it.
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

template <int kSize>
void launch(const Context& context, const AttentionOp& op, const StagedAttention& plan) {
  static_assert((sizeof(AttentionShared<kSize>) + 2 * kTileAlignment) * wgmma_blocks_per_processor(kSize) <= 228 << 10);
  const Grid grid{.blocks = dim3(plan.splits, op.kv_heads, plan.tile_count),
                  .threads = WgmmaShape<kSize>::kThreads,
                  .shared_bytes = sizeof(AttentionShared<kSize>) + kTileAlignment,
                  .cluster = plan.splits};
  context.stream.launch(context.dtype == DType::bf16 ? attention_kernel<bf16, kSize> : attention_kernel<f16, kSize>,
                        grid, op, plan);
}

}  // namespace

void attend_wgmma(const Context& context, const AttentionOp& op, const StagedAttention& plan) {
  with_head_size(op, [&](auto size) { launch<size()>(context, op, plan); });
}

}  // namespace impasto::cuda
