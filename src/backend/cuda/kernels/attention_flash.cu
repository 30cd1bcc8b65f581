// Attention on tensor cores, after Dao's "FlashAttention-2".
//
// A block takes one tile of queries, one key-value head and one split of the keys. Each warp holds 16 queries and their
// sums in registers, while runs of keys and of values take turns in a ring in shared memory. At head size 512 that is
// too much for one warp, so two take half of the columns each and add up their scores.

#include "backend/cuda/kernels/attention_flash.cuh"

namespace impasto::cuda {
namespace {

constexpr int kMergeThreads = 128;

/// `source` is the run's page. Slots outside `keys` become zeros.
template <typename T, int kSize>
__device__ void copy_run(uint32_t target, const T* source, int first_slot, SlotRange keys) {
  using S = FlashShape<kSize>;
  constexpr int kPacks = kSize / kPack;
  constexpr int kRowsPerTurn = S::kThreads / kPacks;
  const int row = thread_index() / kPacks;
  target += row * S::kRowBytes + thread_index() % kPacks * kPackBytes;
  const int col = thread_index() % kPacks * kPack;
  source += first_slot % kPageSlots * kPanelCols;
#pragma unroll
  for (int i = 0; i < S::kKeys; i += kRowsPerTurn) {
    const int slot = first_slot + row + i;
    copy_async(target + i * S::kRowBytes, source + offset_in_page(kSize, row + i, col),
               slot >= keys.first && slot < keys.end);
  }
}

/// `stages` is 4, or 2 where shared memory is short.
template <typename T, int kSize>
__global__ void __launch_bounds__(FlashShape<kSize>::kThreads)
    flash_kernel(const __grid_constant__ AttentionOp op, const __grid_constant__ StagedAttention plan, Splits splits,
                 int stages) {
  using S = FlashShape<kSize>;
  extern __shared__ __align__(128) std::byte shared[];
  let_next_start();
  const TileWork work(op, plan, S::kKeys);
  await_inputs();
  if (work.tile.queries == 0) return;

  // Turn 2 r is for the keys of run r, and turn 2 r + 1 for its values.
  auto* exchange = reinterpret_cast<float4*>(shared);
  const auto stage_of = [&](int turn) {
    return shared_address(shared) + S::kExchangeBytes + (turn & (stages - 1)) * S::kRunBytes;
  };
  const auto copy = [&](int turn) {
    if (turn < 2 * work.end_run) {
      const int slot = turn / 2 * S::kKeys;
      const T* source = keys_of_page<T>(op, plan, work.kv_head, slot / kPageSlots) + turn % 2 * value_offset(op);
      copy_run<T, kSize>(stage_of(turn), source, slot, work.tile.keys);
    }
    commit_copies();
  };
  const auto advance_to = [&](int turn) {
    stages == 4 ? await_copies<2>() : await_copies<0>();
    __syncthreads();
    copy(turn + stages - 1);
    return stage_of(turn);
  };

  for (int turn = 0; turn < stages - 1; ++turn) copy(2 * work.first_run + turn);
  WarpAttention<T, kSize> attention(op, plan, work.tile, work.kv_head);
  const bool has_queries = attention.first_query() < work.tile.queries;
  for (int run = work.first_run; run < work.end_run; ++run) {
    const uint32_t keys = advance_to(2 * run);
    if (has_queries) attention.score(keys, exchange);
    const uint32_t values = advance_to(2 * run + 1);
    if (has_queries) attention.gather(values, exchange, run * S::kKeys);
  }
  attention.write(op, splits, work.split);
}

/// A thread for each pack of row x.
template <typename T>
__global__ void merge_kernel(AttentionOp op, StagedAttention plan, Splits splits) {
  let_next_start();
  const int row = blockIdx.x;
  const int col = static_cast<int>(blockIdx.y * kMergeThreads + threadIdx.x) * kPack;
  const bool idle = col >= op.out.cols || plan.visible[row].end == 0;
  await_inputs();
  if (idle) return;

  MergedMeans merged;
#pragma unroll 4
  for (int split = 0; split < plan.splits; ++split) {
    const int split_row = split * op.q.rows + row;
    merged.add(load<kPack>(address<T>(splits.means, split_row, col)),
               splits.log_totals[split_row * op.heads + col / op.head_size]);
  }
  store(address<T>(op.out, row, col), merged.means());
}

template <int kSize>
void launch(const Context& context, const AttentionOp& op, const StagedAttention& plan, const Splits& splits) {
  using S = FlashShape<kSize>;
  const auto bytes_for = [](int stages) { return static_cast<size_t>(S::kExchangeBytes + stages * S::kRunBytes); };
  const int stages = bytes_for(4) <= context.stream.device().shared_bytes ? 4 : 2;
  const auto kernel = context.dtype == DType::bf16 ? flash_kernel<bf16, kSize> : flash_kernel<f16, kSize>;
  context.stream.launch(kernel, {TileWork::blocks(op, plan), S::kThreads, bytes_for(stages)}, op, plan, splits, stages);
}

}  // namespace

void attend_flash_splits(const Context& context, const AttentionOp& op, const StagedAttention& plan,
                         const Splits& splits) {
  with_head_size(op, [&](auto size) { launch<size()>(context, op, plan, splits); });
}

void attend_flash(const Context& context, const AttentionOp& op, const StagedAttention& plan) {
  Splits splits{op.out};
  if (plan.splits > 1) {
    const int rows = plan.splits * op.q.rows;
    splits = {context.scratch.take(context.dtype, rows, op.out.cols),
              context.scratch.take<float>(static_cast<size_t>(rows) * op.heads)};
  }
  attend_flash_splits(context, op, plan, splits);
  if (plan.splits > 1) {
    const dim3 blocks(op.q.rows, ceil_div(op.out.cols, kMergeThreads * kPack));
    context.stream.launch(context.dtype == DType::bf16 ? merge_kernel<bf16> : merge_kernel<f16>,
                          {blocks, kMergeThreads}, op, plan, splits);
  }
}

}  // namespace impasto::cuda
