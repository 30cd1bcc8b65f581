// Attention on tensor cores, after Dao's "FlashAttention-2".
//
// A block takes one tile of queries, one key-value head and one split of the keys. Each warp holds 16 queries and their
// sums in registers, while runs of keys and of values take turns in a ring in shared memory. At head size 512 that is
// too much for one warp, so two take half of the columns each and add up their scores.

#include "backend/cuda/kernels/attention.cuh"
#include "backend/cuda/kernels/tensor_core.cuh"

namespace impasto::cuda {
namespace {

constexpr int kWarpQueries = 16;
constexpr int kMergeThreads = 128;

template <int kSize>
struct Shape {
  static constexpr int kThreads = flash_threads(kSize);
  static constexpr int kHalves = kThreads / kWarp * kWarpQueries / flash_tile_queries(kSize);
  static constexpr int kWarpCols = kSize / kHalves;
  static constexpr int kKeys = kSize <= 128 ? 64 : 32;      ///< In a run, which never crosses a page.
  static constexpr int kRowBytes = kSize * 2 + kPackBytes;  ///< The extra pack spreads the rows over the banks.
  static constexpr int kRunBytes = kKeys * kRowBytes;
  static constexpr int kExchangeBytes = kHalves > 1 ? kThreads* kKeys / 2 * 4 : 0;
};

/// What each split of the keys gives, for merge_kernel.
struct Splits {
  Tensor means;                 ///< Like the output, with the rows of split after split.
  float* log_totals = nullptr;  ///< For each row and head of `means`: log2 of the sum of 2^score.
};

/// One of the two queries of which a lane holds a part.
struct Query {
  int row = -1;  ///< Negative past the end of the tile.
  int head = 0;
  SlotRange range;
  float scale = 0;
  float most = kLeastScore;
  float total = 0;  ///< Of this lane's keys only.
};

/// `source` is the run's page. Slots outside `keys` become zeros.
template <typename T, int kSize>
__device__ void copy_run(uint32_t target, const T* source, int first_slot, SlotRange keys) {
  using S = Shape<kSize>;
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

/// A warp's 16 queries, and what they have gathered so far.
template <typename T, int kSize>
class WarpAttention {
  using S = Shape<kSize>;

 public:
  __device__ WarpAttention(const AttentionOp& op, const StagedAttention& plan, const AttentionTile& tile, int kv_head) {
    const int group = op.heads / op.kv_heads;
    const T* sources[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int index = first_query() + r * 8 + lane_index() / 4;
      const int query = tile.first_query + min(index, tile.queries - 1);
      const int row = query / group;
      queries_[r] = {index < tile.queries ? row : -1, kv_head * group + query % group, plan.visible[row],
                     score_scale(op, row)};
      sources[r] = address<T>(op.q, row, queries_[r].head * kSize + first_col() + lane_index() % 4 * kPack);
    }
#pragma unroll
    for (int k = 0; k < S::kWarpCols / 16; k += 2) {
      const uint4 upper = transpose_quad(*reinterpret_cast<const uint4*>(sources[0] + k * 16));
      const uint4 lower = transpose_quad(*reinterpret_cast<const uint4*>(sources[1] + k * 16));
      fragments_[k] = {upper.x, lower.x, upper.y, lower.y};
      fragments_[k + 1] = {upper.z, lower.z, upper.w, lower.w};
    }
  }

  __device__ static int first_query() { return warp_index() / S::kHalves * kWarpQueries; }

  __device__ void score(uint32_t keys, float4* exchange) {
    const int lane = lane_index();
    keys += (lane % 8 + lane / 16 * 8) * S::kRowBytes + (first_col() + lane / 8 % 2 * 8) * sizeof(T);
#pragma unroll
    for (int n = 0; n < S::kKeys / 8; ++n) scores_[n][0] = scores_[n][1] = scores_[n][2] = scores_[n][3] = 0;
#pragma unroll
    for (int k = 0; k < S::kWarpCols / 16; ++k) {
#pragma unroll
      for (int n = 0; n < S::kKeys / 8; n += 2) {
        const uint4 b = load_blocks(keys + n * 8 * S::kRowBytes + k * 16 * sizeof(T));
        multiply_add<T>(scores_[n], fragments_[k], b.x, b.y);
        multiply_add<T>(scores_[n + 1], fragments_[k], b.z, b.w);
      }
    }
    if constexpr (S::kHalves > 1) {
#pragma unroll
      for (int n = 0; n < S::kKeys / 8; ++n) {
        exchange[n * S::kThreads + thread_index()] = {scores_[n][0], scores_[n][1], scores_[n][2], scores_[n][3]};
      }
    }
  }

  /// After a barrier since score().
  __device__ void gather(uint32_t values, const float4* exchange, int first_slot) {
    if constexpr (S::kHalves > 1) add_other_half(exchange);
    turn_scores_into_shares(first_slot);
    values += lane_index() % 16 * S::kRowBytes + (first_col() + lane_index() / 16 * 8) * sizeof(T);
#pragma unroll
    for (int k = 0; k < S::kKeys / 16; ++k) {
      const float (&left)[4] = scores_[2 * k];
      const float (&right)[4] = scores_[2 * k + 1];
      const uint4 shares{pack_pair<T>(left[0], left[1]), pack_pair<T>(left[2], left[3]),
                         pack_pair<T>(right[0], right[1]), pack_pair<T>(right[2], right[3])};
#pragma unroll
      for (int n = 0; n < S::kWarpCols / 8; n += 2) {
        const uint4 b = load_blocks_transposed(values + k * 16 * S::kRowBytes + n * 8 * sizeof(T));
        multiply_add<T>(sums_[n], shares, b.x, b.y);
        multiply_add<T>(sums_[n + 1], shares, b.z, b.w);
      }
    }
  }

  __device__ void write(const AttentionOp& op, const Splits& splits, int split) const {
    const int col = first_col() + lane_index() % 4 * kPack;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const Query& query = queries_[r];
      const float total = warp_sum<4>(query.total);
      const float gain = total == 0 ? 0 : 1 / total;
      const int row = split * op.q.rows + query.row;
      T* target = address<T>(splits.means, row, query.head * kSize + col);
#pragma unroll
      for (int n = 0; n < S::kWarpCols / 8; n += 4) {
        const auto pair = [&](int i) {
          return pack_pair<T>(sums_[n + i][2 * r] * gain, sums_[n + i][2 * r + 1] * gain);
        };
        const uint4 words = transpose_quad({pair(0), pair(1), pair(2), pair(3)});
        if (query.row >= 0) *reinterpret_cast<uint4*>(target + n * 8) = words;
      }
      if (splits.log_totals != nullptr && query.row >= 0 && col == 0) {
        splits.log_totals[row * op.heads + query.head] = query.most + log2f(total);
      }
    }
  }

 private:
  __device__ static int first_col() { return warp_index() % S::kHalves * S::kWarpCols; }

  __device__ void add_other_half(const float4* exchange) {
#pragma unroll
    for (int n = 0; n < S::kKeys / 8; ++n) {
      const float4 other = exchange[n * S::kThreads + (thread_index() ^ kWarp)];
      scores_[n][0] += other.x;
      scores_[n][1] += other.y;
      scores_[n][2] += other.z;
      scores_[n][3] += other.w;
    }
  }

  __device__ void turn_scores_into_shares(int first_slot) {
    float fades[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      Query& query = queries_[r];
      const int first = query.range.first - first_slot - lane_index() % 4 * 2;
      const int end = query.range.end - first_slot - lane_index() % 4 * 2;
      float most = query.most;
#pragma unroll
      for (int i = 0; i < S::kKeys / 4; ++i) {
        const int key = i / 2 * 8 + i % 2;
        float& score = scores_[i / 2][2 * r + i % 2];
        score = key >= first && key < end ? score * query.scale : -INFINITY;
        most = fmaxf(most, score);
      }
      most = warp_max<4>(most);
      fades[r] = fast_exp2(query.most - most);
      query.most = most;
      query.total *= fades[r];
#pragma unroll
      for (int i = 0; i < S::kKeys / 4; ++i) {
        float& score = scores_[i / 2][2 * r + i % 2];
        score = fast_exp2(score - most);
        query.total += score;
      }
    }
    if (__all_sync(kAllLanes, fades[0] == 1 && fades[1] == 1)) return;
#pragma unroll
    for (int n = 0; n < S::kWarpCols / 8; ++n) {
#pragma unroll
      for (int i = 0; i < 4; ++i) sums_[n][i] *= fades[i / 2];
    }
  }

  Query queries_[2];
  uint4 fragments_[S::kWarpCols / 16];
  float scores_[S::kKeys / 8][4];
  float sums_[S::kWarpCols / 8][4] = {};
};

/// `stages` is 4, or 2 where shared memory is short.
template <typename T, int kSize>
__global__ void __launch_bounds__(Shape<kSize>::kThreads)
    flash_kernel(const __grid_constant__ AttentionOp op, const __grid_constant__ StagedAttention plan, Splits splits,
                 int stages) {
  using S = Shape<kSize>;
  extern __shared__ __align__(128) std::byte shared[];
  let_next_start();
  const int split = blockIdx.x % plan.splits;
  const int kv_head = blockIdx.x / plan.splits % op.kv_heads;
  const AttentionTile tile = plan.tiles[blockIdx.x / plan.splits / op.kv_heads];
  await_inputs();
  if (tile.queries == 0) return;

  const int tile_runs = ceil_div(tile.keys.end, int{S::kKeys}) - tile.keys.first / S::kKeys;
  const int first_run = tile.keys.first / S::kKeys + tile_runs * split / plan.splits;
  const int end_run = tile.keys.first / S::kKeys + tile_runs * (split + 1) / plan.splits;

  // Turn 2 r is for the keys of run r, and turn 2 r + 1 for its values.
  auto* exchange = reinterpret_cast<float4*>(shared);
  const auto stage_of = [&](int turn) {
    return shared_address(shared) + S::kExchangeBytes + (turn & (stages - 1)) * S::kRunBytes;
  };
  const auto copy = [&](int turn) {
    if (turn < 2 * end_run) {
      const int slot = turn / 2 * S::kKeys;
      const T* source = keys_of_page<T>(op, plan, kv_head, slot / kPageSlots) + turn % 2 * value_offset(op);
      copy_run<T, kSize>(stage_of(turn), source, slot, tile.keys);
    }
    commit_copies();
  };
  const auto advance_to = [&](int turn) {
    stages == 4 ? await_copies<2>() : await_copies<0>();
    __syncthreads();
    copy(turn + stages - 1);
    return stage_of(turn);
  };

  for (int turn = 0; turn < stages - 1; ++turn) copy(2 * first_run + turn);
  WarpAttention<T, kSize> attention(op, plan, tile, kv_head);
  const bool has_queries = attention.first_query() < tile.queries;
  for (int run = first_run; run < end_run; ++run) {
    const uint32_t keys = advance_to(2 * run);
    if (has_queries) attention.score(keys, exchange);
    const uint32_t values = advance_to(2 * run + 1);
    if (has_queries) attention.gather(values, exchange, run * S::kKeys);
  }
  attention.write(op, splits, split);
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
  using S = Shape<kSize>;
  const auto bytes_for = [](int stages) { return static_cast<size_t>(S::kExchangeBytes + stages * S::kRunBytes); };
  const int stages = bytes_for(4) <= context.stream.device().shared_bytes ? 4 : 2;
  const auto kernel = context.dtype == DType::bf16 ? flash_kernel<bf16, kSize> : flash_kernel<f16, kSize>;
  const dim3 blocks(plan.tile_count * op.kv_heads * plan.splits);
  context.stream.launch(kernel, {blocks, S::kThreads, bytes_for(stages)}, op, plan, splits, stages);
}

}  // namespace

void attend_flash(const Context& context, const AttentionOp& op, const StagedAttention& plan) {
  Splits splits{op.out};
  if (plan.splits > 1) {
    const int rows = plan.splits * op.q.rows;
    splits = {context.scratch.take(context.dtype, rows, op.out.cols),
              context.scratch.take<float>(static_cast<size_t>(rows) * op.heads)};
  }
  switch (op.head_size) {
    case 64: launch<64>(context, op, plan, splits); break;
    case 128: launch<128>(context, op, plan, splits); break;
    case 256: launch<256>(context, op, plan, splits); break;
    default: launch<512>(context, op, plan, splits); break;
  }
  if (plan.splits > 1) {
    const dim3 blocks(op.q.rows, ceil_div(op.out.cols, kMergeThreads * kPack));
    context.stream.launch(context.dtype == DType::bf16 ? merge_kernel<bf16> : merge_kernel<f16>,
                          {blocks, kMergeThreads}, op, plan, splits);
  }
}

}  // namespace impasto::cuda
