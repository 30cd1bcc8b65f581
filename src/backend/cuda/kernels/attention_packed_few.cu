// Attention of a few queries over packed pages, as in decoding.
//
// A block takes one tile of queries, one key-value head and one split of the keys. Its warps take turns at the runs and
// never wait for each other. Each decodes straight into fragments, with the keys or values as the tall operand and the
// eight queries as the narrow one. A sum over columns may take them in any order, so every lane keeps to neighbours.

#include <algorithm>

#include "backend/cuda/kernels/attention_codes.cuh"

namespace impasto::cuda {
namespace {

constexpr int kStages = 2;
/// How many of its runs a warp fetches into L2 while the kernel before still runs.
constexpr int kEarlyRuns = 4;

__device__ uint32_t transpose_block(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

/// What the warps have for one query.
template <int kSize>
struct WarpResults {
  static constexpr int kWarps = packed_few_warps(kSize);

  float sums[kWarps][kSize];
  float most[kWarps];
  float total[kWarps];
};

/// The tile's queries, and what one warp has gathered for them. A lane holds a quarter of query `octant`, and an eighth
/// of the sums of queries 2 `quarter` and the next.
template <int kSize>
class FewQueries {
  static constexpr int kKeyUnit = std::min(32, kSize / 4);
  static constexpr int kValueUnit = std::min(16, kSize / 8);

 public:
  __device__ FewQueries(const AttentionOp& op, const StagedAttention& plan, const AttentionTile& tile, int kv_head) {
    const int group = op.heads / op.kv_heads;
    const auto query_at = [&](int index) { return tile.first_query + min(index, tile.queries - 1); };
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int row = query_at(2 * quarter() + r) / group;
      ranges_[r] = plan.visible[row];
      scales_[r] = score_scale(op, row);
    }
    const int query = query_at(octant());
    const f16* source = address<f16>(op.q, query / group, (kv_head * group + query % group) * kSize);
#pragma unroll
    for (int i = 0; i < kSize / 4; i += 4) {
      const int col = (i / kKeyUnit * 4 + quarter()) * kKeyUnit + i % kKeyUnit;
      fragments_[i / 4] = *reinterpret_cast<const uint2*>(source + col);
    }
  }

  __device__ void add(const std::byte* run, int first_slot, const SideDecoder& keys, const SideDecoder& values) {
    float scores[4] = {};
    score(run, keys, scores);
    turn_into_shares(scores, first_slot);
    gather(run, values, transpose_block(pack_pair<f16>(scores[0], scores[1])),
           transpose_block(pack_pair<f16>(scores[2], scores[3])));
  }

  __device__ void publish(WarpResults<kSize>* results) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      WarpResults<kSize>& result = results[2 * quarter() + r];
      float total = total_[r];
      for (int distance = 4; distance < kWarp; distance *= 2) total += __shfl_xor_sync(kAllLanes, total, distance);
      if (octant() == 0) {
        result.most[warp_index()] = most_[r];
        result.total[warp_index()] = total;
      }
#pragma unroll
      for (int i = 0; i < kSize / 8; ++i) {
        const int col = (i / kValueUnit * 8 + octant()) * kValueUnit + i % kValueUnit;
        result.sums[warp_index()][col] = sums_[i / 2][i % 2 * 2 + r];
      }
    }
  }

 private:
  __device__ static int octant() { return lane_index() / 4; }
  __device__ static int quarter() { return lane_index() % 4; }

  /// scores[2 k + r] is of key `octant` + 8 k and the lane's query r.
  __device__ void score(const std::byte* run, const SideDecoder& keys, float (&scores)[4]) const {
    const int bits = keys.side().bits;
#pragma unroll
    for (int turn = 0; turn < kSize / 4 / kKeyUnit; ++turn) {
      const int unit = turn * 4 + quarter();
      const Quads<kSize, 2, kKeyUnit> quads(keys.side(), run, {octant(), octant() + 8}, unit);
      const PairFactors upper = keys.factors_of_slot(run, octant(), unit * kKeyUnit);
      const PairFactors lower = keys.factors_of_slot(run, octant() + 8, unit * kKeyUnit);
      keys.with_decoding([&](auto decode) {
#pragma unroll
        for (int i = 0; i < kKeyUnit / 4; ++i) {
          const uint32_t a = quads.of[0][i];
          const uint32_t b = quads.of[1][i];
          const uint4 fragment{decode(a, a >> bits, upper), decode(b, b >> bits, lower),
                               decode(a >> 2 * bits, a >> 3 * bits, upper),
                               decode(b >> 2 * bits, b >> 3 * bits, lower)};
          const uint2 query = fragments_[turn * kKeyUnit / 4 + i];
          multiply_add<f16>(scores, fragment, query.x, query.y);
        }
      });
    }
  }

  __device__ void turn_into_shares(float (&scores)[4], int first_slot) {
    bool has_risen = false;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int slot = first_slot + octant() + i / 2 * 8;
      const SlotRange range = ranges_[i % 2];
      scores[i] = slot >= range.first && slot < range.end ? scores[i] * scales_[i % 2] : -INFINITY;
      has_risen |= scores[i] > most_[i % 2];
    }
    if (__any_sync(kAllLanes, has_risen)) {
#pragma unroll
      for (int r = 0; r < 2; ++r) raise_peak(r, fmaxf(scores[r], scores[2 + r]));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      scores[i] = fast_exp2(scores[i] - most_[i % 2]);
      total_[i % 2] += scores[i];
    }
  }

  __device__ void raise_peak(int r, float most) {
    most = fmaxf(most, most_[r]);
    for (int distance = 4; distance < kWarp; distance *= 2)
      most = fmaxf(most, __shfl_xor_sync(kAllLanes, most, distance));
    const float fade = fast_exp2(most_[r] - most);
    most_[r] = most;
    total_[r] *= fade;
#pragma unroll
    for (int i = 0; i < kSize / 8; ++i) sums_[i / 2][i % 2 * 2 + r] *= fade;
  }

  __device__ void gather(const std::byte* run, const SideDecoder& values, uint32_t first_shares, uint32_t last_shares) {
    const int bits = values.side().bits;
    const int slot = 2 * quarter();
#pragma unroll
    for (int turn = 0; turn < kSize / 8 / kValueUnit; ++turn) {
      const int unit = turn * 8 + octant();
      const Quads<kSize, 4, kValueUnit> quads(values.side(), run, {slot, slot + 1, slot + 8, slot + 9}, unit);
      const PairFactors first = values.factors_of_neighbours(run, slot, unit * kValueUnit);
      const PairFactors last = values.factors_of_neighbours(run, slot + 8, unit * kValueUnit);
      values.with_decoding([&](auto decode) {
        const auto pair = [&](int col, int index, PairFactors factors) {
          const int shift = col % 4 * bits;
          return decode(quads.of[index][col / 4] >> shift, quads.of[index + 1][col / 4] >> shift, factors);
        };
#pragma unroll
        for (int col = 0; col < kValueUnit; col += 2) {
          const uint4 fragment{pair(col, 0, first), pair(col + 1, 0, first), pair(col, 2, last),
                               pair(col + 1, 2, last)};
          multiply_add<f16>(sums_[(turn * kValueUnit + col) / 2], fragment, first_shares, last_shares);
        }
      });
    }
  }

  uint2 fragments_[kSize / 16];
  SlotRange ranges_[2];
  float scales_[2];
  float most_[2] = {kLeastScore, kLeastScore};
  float total_[2] = {};  ///< Of this lane's keys only.
  float sums_[kSize / 16][4] = {};
};

template <int kSize>
__device__ void write_means(const AttentionOp& op, const TileWork& work, const WarpResults<kSize>* results,
                            const Splits& splits) {
  const int group = op.heads / op.kv_heads;
  for (int index = thread_index(); index < work.tile.queries * kSize; index += blockDim.x) {
    const WarpResults<kSize>& result = results[index / kSize];
    const int query = work.tile.first_query + index / kSize;
    const int row = work.split * op.q.rows + query / group;
    const int head = work.kv_head * group + query % group;
    const int col = index % kSize;
    const Attended merged = merge(result.sums, result.most, result.total, col);
    *address<f16>(splits.means, row, head * kSize + col) = merged.mean();
    if (col == 0) splits.log_totals[row * op.heads + head] = merged.log_total();
  }
}

template <int kSize>
__global__ void __launch_bounds__(packed_few_warps(kSize) * kWarp, packed_few_blocks_per_processor(kSize))
    packed_few_kernel(const __grid_constant__ AttentionOp op, const __grid_constant__ StagedPart part, Splits splits) {
  constexpr int kWarps = packed_few_warps(kSize);
  extern __shared__ __align__(128) std::byte shared[];
  __shared__ LevelTable tables[2];
  let_next_start();
  const PackedPages& pages = part.packed;
  const TileWork work(op, part.plan, kRunSlots);
  const int first_run = work.first_run + warp_index();
  if (const int run = first_run + lane_index() * kWarps; lane_index() < kEarlyRuns && run < work.end_run) {
    prefetch_run(run_of(op, part, work.kv_head, run), pages.run_bytes);
  }
  tables[0].fill(pages.keys);
  tables[1].fill(pages.values);
  const SideDecoder keys(pages, pages.keys, tables[0]);
  const SideDecoder values(pages, pages.values, tables[1]);
  __syncthreads();
  await_inputs();
  if (work.tile.queries == 0) return;

  const auto stage_of = [&](unsigned run) {
    return shared + (warp_index() * kStages + run / kWarps % kStages) * pages.run_bytes;
  };
  const auto copy = [&](int run) {
    if (run < work.end_run)
      copy_runs(stage_of(run), run_of(op, part, work.kv_head, run), pages.run_bytes, lane_index(), kWarp);
    commit_copies();
  };
  copy(first_run);
  FewQueries<kSize> queries(op, part.plan, work.tile, work.kv_head);
  for (int run = first_run; run < work.end_run; run += kWarps) {
    copy(run + kWarps);
    await_copies<1>();
    __syncwarp();
    queries.add(stage_of(run), run * kRunSlots, keys, values);
    __syncwarp();
  }

  auto* results = reinterpret_cast<WarpResults<kSize>*>(shared);
  __syncthreads();
  queries.publish(results);
  __syncthreads();
  write_means(op, work, results, splits);
}

template <int kSize>
void launch(const Context& context, const AttentionOp& op, const StagedPart& part, const Splits& splits) {
  constexpr int kWarps = packed_few_warps(kSize);
  const size_t bytes =
      std::max<size_t>(kWarps * kStages * part.packed.run_bytes, kPackedFewQueries * sizeof(WarpResults<kSize>));
  context.stream.launch(packed_few_kernel<kSize>, {TileWork::blocks(op, part.plan), kWarps * kWarp, bytes}, op, part,
                        splits);
}

}  // namespace

void attend_packed_few(const Context& context, const AttentionOp& op, const StagedPart& part, const Splits& splits) {
  with_head_size(op, [&](auto size) { launch<size()>(context, op, part, splits); });
}

}  // namespace impasto::cuda
