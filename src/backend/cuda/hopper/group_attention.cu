// A block stays on its processor and takes tile after tile. One thread keeps rings of keys and values full, and two
// warpgroups have 64 queries each. They take turns at the tensor cores: while one multiplies, the other turns scores
// into shares. Each scores the next keys together with gathering the values before, so shares never leave registers.

#include "backend/cuda/hopper/group_attention.hpp"
#include "backend/cuda/hopper/tma.cuh"
#include "backend/cuda/hopper/wgmma.cuh"
#include "backend/cuda/kernels/fast_math.cuh"

namespace impasto::cuda {
namespace {

constexpr int kAttenders = 2 * kWarpgroup;
constexpr int kThreads = kAttenders + kWarpgroup;
constexpr int kPanelElements = kTileRowBytes / 2;
constexpr int kStepDepth = kWgmmaDepthBytes / 2;
constexpr int kFirstTurn = 1;  ///< The named barrier at which the first warpgroup awaits its turn; then the second's.

constexpr int keys_per_turn(int head_size) { return head_size <= 128 ? 128 : 64; }

/// Rows of one head on their way through shared memory, as panels of kPanelElements columns.
template <int kSize, int kRows, int kStages>
struct alignas(kTileAlignment) HeadRing {
  static constexpr int kPanelBytes = kRows * kTileRowBytes;
  static constexpr int kPanels = kSize / kPanelElements;

  std::byte stages[kStages][kPanels * kPanelBytes];
  Barrier filled[kStages];
  Barrier emptied[kStages];

  __device__ void init() {
    for (int stage = 0; stage < kStages; ++stage) {
      filled[stage].init(1);
      emptied[stage].init(kAttenders / kWarp);
    }
  }

  __device__ void load(unsigned turn, const TensorMap& map, int head, int first_row) {
    const unsigned stage = turn % kStages;
    emptied[stage].wait(turn / kStages % 2 ^ 1);
    filled[stage].arrive_and_expect(kPanels * kPanelBytes);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      load_tile(shared_address(stages[stage]) + panel * kPanelBytes, map, head * kSize + panel * kPanelElements,
                first_row, filled[stage]);
    }
  }

  __device__ uint32_t await(unsigned turn) {
    filled[turn % kStages].wait(turn / kStages % 2);
    return shared_address(stages[turn % kStages]);
  }

  __device__ void release(unsigned turn) {
    if (lane_index() == 0) emptied[turn % kStages].arrive();
  }

  __device__ static constexpr uint32_t offset_of(int step) {
    return step / 4 * kPanelBytes + step % 4 * kWgmmaDepthBytes;
  }
};

template <int kSize>
struct GroupShared {
  static constexpr int kKeys = keys_per_turn(kSize);
  static constexpr int kStages = kSize == 64 ? 4 : 2;

  HeadRing<kSize, kGroupTileQueries, kSize == 256 ? 1 : 2> queries;
  HeadRing<kSize, kKeys, kStages> keys;
  HeadRing<kSize, kKeys, kStages> values;
};

struct GroupWork {
  const AttentionTile* tiles;
  int tile_count;
  int heads;
  int heads_per_kv;
  float scale;  ///< Of scores, to base 2.
  Tensor out;

  /// Calls work(tile, head) for each of the block's. Those that read the same keys run at the same time.
  template <typename Work>
  __device__ void for_each_tile(Work work) const {
    for (int index = blockIdx.x; index < tile_count * heads; index += gridDim.x) {
      const AttentionTile tile = tiles[index % tile_count];
      work(tile, index / tile_count);
    }
  }
};

/// The softmax of a thread's two queries. Their levels rise only when a score is far above them, so that the sums
/// seldom need fading.
template <int kScores>
struct LazySoftmax {
  static constexpr float kHeadroom = 8;

  float levels[2] = {-INFINITY, -INFINITY};
  float totals[2] = {};
  float fades[2];
  bool has_risen;

  __device__ void turn_into_shares(float (&scores)[kScores], float scale) {
    float peaks[2][2] = {{scores[0], scores[1]}, {scores[2], scores[3]}};
#pragma unroll
    for (int i = 4; i < kScores; ++i) peaks[i / 2 % 2][i % 2] = fmaxf(peaks[i / 2 % 2][i % 2], scores[i]);
    has_risen = false;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float peak = warp_max<4>(fmaxf(peaks[row][0], peaks[row][1])) * scale;
      const bool rises = peak > levels[row] + kHeadroom;
      fades[row] = rises ? fast_exp2(levels[row] - peak) : 1;
      levels[row] = rises ? peak : levels[row];
      totals[row] *= fades[row];
      has_risen |= rises;
    }
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      scores[i] = fast_exp2(fmaf(scores[i], scale, -levels[i / 2 % 2]));
      totals[i / 2 % 2] += scores[i];
    }
  }
};

/// One thread of the two warpgroups.
template <typename T, int kSize>
class Attender {
  using Shared = GroupShared<kSize>;
  static constexpr int kKeys = Shared::kKeys;
  static constexpr int kShareSteps = kKeys / kStepDepth;

 public:
  __device__ Attender(const GroupWork& work, Shared& shared) : work_(work), shared_(shared), side_(warpgroup_index()) {
    if (side_ == 1) end_turn();
  }

  /// The last keys come first, so that only the first turn has any to leave out.
  __device__ void attend(const AttentionTile& tile, int head) {
    const int key_count = tile.keys.end - tile.keys.first;
    const int turns = ceil_div(key_count, int{kKeys});
    const Operand queries = Operand::of_rows(shared_.queries.await(tiles_) + side_ * kWgmmaRows * kTileRowBytes);
    LazySoftmax<kKeys / 2> softmax;
    float sums[kSize / 2] = {};
    float scores[kKeys / 2];
    uint4 shares[kShareSteps];

    await_turn();
    start_scoring(scores, queries);
    end_turn();
    finish_scoring<0>(scores, turns == 1);
    leave_out(scores, key_count - (turns - 1) * kKeys);
    softmax.turn_into_shares(scores, work_.scale);
    round(scores, shares);
#pragma unroll 1
    for (int left = turns - 1; left > 0; --left) {
      await_turn();
      start_scoring(scores, queries);
      start_gathering(sums, shares);
      end_turn();
      finish_scoring<1>(scores, left == 1);
      softmax.turn_into_shares(scores, work_.scale);
      pin(scores);  // Or the exponentials might be put off until after the wait.
      finish_gathering(sums);
      round(scores, shares);
      if (__any_sync(kAllLanes, softmax.has_risen)) multiply_rows(sums, softmax.fades[0], softmax.fades[1]);
    }
    start_gathering(sums, shares);
    finish_gathering(sums);
    multiply_rows(sums, 1 / warp_sum<4>(softmax.totals[0]), 1 / warp_sum<4>(softmax.totals[1]));
    write(sums, tile, head);
    ++tiles_;
  }

  /// Takes up the turn that the second warpgroup gave last.
  __device__ void finish() const {
    if (side_ == 0) await_turn();
  }

 private:
  __device__ void await_turn() const { sync_named(kFirstTurn + side_, kAttenders); }
  __device__ void end_turn() const { arrive_named(kFirstTurn + 1 - side_, kAttenders); }

  __device__ void start_scoring(float (&scores)[kKeys / 2], Operand queries) {
    const Operand keys = Operand::of_rows(shared_.keys.await(scored_));
    begin_products();
#pragma unroll
    for (int step = 0; step < kSize / kStepDepth; ++step) {
      Wgmma<T, kKeys>::multiply(scores, queries + shared_.queries.offset_of(step), keys + shared_.keys.offset_of(step),
                                step > 0);
    }
    commit_products();
  }

  template <int kPending>
  __device__ void finish_scoring(float (&scores)[kKeys / 2], bool is_last) {
    await_products<kPending>();
    pin(scores);
    shared_.keys.release(scored_++);
    if (is_last) shared_.queries.release(tiles_);
  }

  __device__ void start_gathering(float (&sums)[kSize / 2], const uint4 (&shares)[kShareSteps]) {
    const Operand values = Operand::of_columns(shared_.values.await(gathered_), shared_.values.kPanelBytes);
    pin(sums);
    begin_products();
    // One instruction must fit in the registers that a thread starts with.
    constexpr int kCols = std::min(kSize, 128);
#pragma unroll
    for (int step = 0; step < kShareSteps; ++step) {
#pragma unroll
      for (int col = 0; col < kSize; col += kCols) {
        const uint32_t offset = col / kPanelElements * shared_.values.kPanelBytes + step * kStepDepth * kTileRowBytes;
        Wgmma<T, kCols>::template multiply<true>(reinterpret_cast<float (&)[kCols / 2]>(sums[col / 2]), shares[step],
                                                 values + offset, true);
      }
    }
    commit_products();
  }

  __device__ void finish_gathering(float (&sums)[kSize / 2]) {
    await_products<0>();
    pin(sums);
    shared_.values.release(gathered_++);
  }

  __device__ static void leave_out(float (&scores)[kKeys / 2], int present) {
    if (present == kKeys) return;
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      if (i / 4 * 8 + i % 2 >= present - lane_index() % 4 * 2) scores[i] = -INFINITY;
    }
  }

  __device__ static void round(const float (&x)[kKeys / 2], uint4 (&shares)[kShareSteps]) {
#pragma unroll
    for (int step = 0; step < kShareSteps; ++step) {
      const auto pair = [&](int i) { return pack_pair<T>(x[8 * step + 2 * i], x[8 * step + 2 * i + 1]); };
      shares[step] = {pair(0), pair(1), pair(2), pair(3)};
    }
  }

  __device__ static void multiply_rows(float (&sums)[kSize / 2], float upper, float lower) {
#pragma unroll
    for (int i = 0; i < kSize / 2; ++i) sums[i] *= i / 2 % 2 == 0 ? upper : lower;
  }

  __device__ void write(const float (&means)[kSize / 2], const AttentionTile& tile, int head) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = warp_index() * 16 + half * 8 + lane_index() / 4;
      T* out = address<T>(work_.out, tile.first_query + query, head * kSize + lane_index() % 4 * kPack);
#pragma unroll
      for (int col = 0; col < kSize; col += 4 * kPack) {
        const float* first = &means[col / 2 + 2 * half];
        const auto pair = [&](int i) { return pack_pair<T>(first[4 * i], first[4 * i + 1]); };
        const uint4 own = transpose_quad({pair(0), pair(1), pair(2), pair(3)});
        if (query < tile.queries) *reinterpret_cast<uint4*>(out + col) = own;
      }
    }
  }

  const GroupWork& work_;
  Shared& shared_;
  int side_;
  unsigned tiles_ = 0;
  unsigned scored_ = 0;
  unsigned gathered_ = 0;
};

struct HeadMaps {
  TensorMap q;
  TensorMap k;
  TensorMap v;
};

/// In the order in which they are needed: keys run one turn ahead of values.
template <int kSize>
__device__ void load_all(const HeadMaps& maps, const GroupWork& work, GroupShared<kSize>& shared) {
  constexpr int kKeys = GroupShared<kSize>::kKeys;
  unsigned tiles = 0;
  unsigned turn = 0;
  work.for_each_tile([&](const AttentionTile& tile, int head) {
    const int kv_head = head / work.heads_per_kv;
    int row = tile.keys.first + (tile.keys.end - tile.keys.first - 1) / kKeys * kKeys;
    shared.keys.load(turn, maps.k, kv_head, row);
    shared.queries.load(tiles++, maps.q, head, tile.first_query);
    for (; row >= tile.keys.first; row -= kKeys, ++turn) {
      if (row > tile.keys.first) shared.keys.load(turn + 1, maps.k, kv_head, row - kKeys);
      shared.values.load(turn, maps.v, kv_head, row);
    }
  });
}

template <typename T, int kSize>
__global__ void __launch_bounds__(kThreads, 1)
    group_attention_kernel(const __grid_constant__ HeadMaps maps, const __grid_constant__ GroupWork work) {
  auto& shared = aligned_shared<GroupShared<kSize>>();
  let_next_start();
  if (thread_index() == 0) {
    shared.queries.init();
    shared.keys.init();
    shared.values.init();
    publish_barriers();
  }
  __syncthreads();
  await_inputs();
  if (warpgroup_index() == kAttenders / kWarpgroup) {
    shrink_registers<40>();
    if (thread_index() == kAttenders) load_all(maps, work, shared);
  } else {
    grow_registers<232>();
    Attender<T, kSize> attender(work, shared);
    work.for_each_tile([&](const AttentionTile& tile, int head) { attender.attend(tile, head); });
    attender.finish();
  }
}

TensorMap map_of(const Tensor& rows, int tile_rows) {
  const size_t size = size_of(rows.dtype);
  return make_tensor_map(rows.data, size,
                         {{static_cast<size_t>(rows.cols), 0, kPanelElements},
                          {static_cast<size_t>(rows.rows), rows.stride * size, tile_rows}});
}

template <int kSize>
void launch(Stream& stream, const AttentionOp& op, const StagedAttention& plan) {
  constexpr int kKeys = keys_per_turn(kSize);
  const Grid grid{dim3(stream.device().processors), kThreads, sizeof(GroupShared<kSize>) + kTileAlignment};
  stream.launch(op.q.dtype == DType::bf16 ? group_attention_kernel<bf16, kSize> : group_attention_kernel<f16, kSize>,
                grid, {map_of(op.q, kGroupTileQueries), map_of(op.k, kKeys), map_of(op.v, kKeys)},
                {plan.tiles, plan.tile_count, op.heads, op.heads / op.kv_heads, op.scale * kLog2E, op.out});
}

}  // namespace

void attend_groups(Stream& stream, const AttentionOp& op, const StagedAttention& plan) {
  switch (op.head_size) {
    case 64: launch<64>(stream, op, plan); break;
    case 128: launch<128>(stream, op, plan); break;
    default: launch<256>(stream, op, plan); break;
  }
}

}  // namespace impasto::cuda
