#pragma once

#include "backend/cuda/hopper/attention.cuh"

// Steps 1 and 2 of the operation, inside the kernel that attends. A team of lanes takes a head. Each lane holds the
// same pack of both its halves, and so both elements of each pair that turns.

namespace impasto::cuda {

template <int kSize>
inline constexpr int kTeamLanes = kSize / 2 / kPack;

template <int kSize>
__device__ int team_col() {
  return lane_index() % kTeamLanes<kSize> * kPack;
}

struct HeadPacks {
  uint4 halves[2];
};

struct HeadFloats {
  Floats<kPack> halves[2];
};

template <typename T, int kSize>
class TeamNorm {
 public:
  __device__ explicit TeamNorm(const Norm& norm)
      : norm_(norm),
        weights_{{load_or<kPack>(norm.weight, 0, team_col<kSize>(), 1),
                  load_or<kPack>(norm.weight, 0, team_col<kSize>() + kSize / 2, 1)}} {}

  __device__ HeadFloats operator()(const HeadPacks& packs) const {
    HeadFloats x{{unpack<T>(packs.halves[0]), unpack<T>(packs.halves[1])}};
    float squares[2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kPack; ++i) squares[i % 2] += x.halves[i % 2][i / 2] * x.halves[i % 2][i / 2];
    const float mean = warp_sum<kTeamLanes<kSize>>(squares[0] + squares[1]) / kSize;
    const float gain = norm_.enabled ? rsqrtf(mean + norm_.epsilon) : 1;
#pragma unroll
    for (int i = 0; i < 2 * kPack; ++i) {
      x.halves[i % 2][i / 2] = x.halves[i % 2][i / 2] * weights_.halves[i % 2][i / 2] * gain;
    }
    return x;
  }

 private:
  const Norm& norm_;
  HeadFloats weights_;
};

template <int kSize>
class TeamRope {
 public:
  __device__ explicit TeamRope(const Rope& rope)
      : frequencies_(load_or<kPack>(rope.frequencies, 0, team_col<kSize>(), 0)),
        amplitude_(team_col<kSize>() < rope.frequencies.cols ? rope.amplitude : 1) {}

  /// The hardware's sine is good to 2^-21 within half a turn of zero, so whole turns are taken off first.
  __device__ void move_to(int position) {
    constexpr float kTurn = 6.2831854820251465F;
    constexpr float kRestOfTurn = -1.7484556000744883e-7F;
    constexpr float kRounder = 0x1.8p23F;
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const float angle = __fmul_rn(static_cast<float>(position), frequencies_[i]);
      const float turns = fmaf(angle, 1 / kTurn, kRounder) - kRounder;
      const float rest = fmaf(turns, -kRestOfTurn, fmaf(turns, -kTurn, angle));
      cosines_[i] = __cosf(rest) * amplitude_;
      sines_[i] = __sinf(rest) * amplitude_;
    }
  }

  __device__ HeadFloats operator()(const HeadFloats& x) const {
    HeadFloats turned;
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      turned.halves[0][i] = x.halves[0][i] * cosines_[i] - x.halves[1][i] * sines_[i];
      turned.halves[1][i] = x.halves[1][i] * cosines_[i] + x.halves[0][i] * sines_[i];
    }
    return turned;
  }

 private:
  Floats<kPack> frequencies_;
  float amplitude_;
  Floats<kPack> cosines_;
  Floats<kPack> sines_;
};

__device__ inline int position_of(const AttentionOp& op, int row) {
  return op.rope.frequencies.cols > 0 ? *address<int>(op.positions, 0, row) : 0;
}

/// A warp brings its share of the queries to the start of the tiles, normed and turned. Absent ones are zeros.
template <typename T, int kSize>
__device__ void prepare_queries(const AttentionOp& op, int count, AttentionShared<kSize>& shared) {
  constexpr int kLanes = kTeamLanes<kSize>;
  constexpr int kPerWarp = ceil_div(int{kWgmmaRows}, WgmmaShape<kSize>::kPreparers / kWarp);
  constexpr int kPerTeam = kPerWarp * kLanes / kWarp;
  const int first_of_warp = warp_index() * kPerWarp;
  const int first_of_team = lane_index() / kLanes * kPerTeam;
  const auto at = [&](int i, int half) -> uint4& {
    const int pack = lane_index() % kLanes + half * kLanes;
    return *reinterpret_cast<uint4*>(shared.tiles + pack_offset(first_of_warp + first_of_team + i, pack));
  };
  const int own_position = position_of(op, shared.places[min(first_of_warp + lane_index(), kWgmmaRows - 1)].row);
  TeamRope<kSize> rope(op.rope);
  await_inputs();

#pragma unroll 2
  for (int i = 0; i < kPerTeam && first_of_warp + i < kWgmmaRows; ++i) {
    const int query = first_of_warp + first_of_team + i;
    const QueryPlace place = shared.places[query];
    const T* source = address<T>(op.q, place.row, place.head * kSize + team_col<kSize>());
    copy_async(shared_address(&at(i, 0)), source, query < count);
    copy_async(shared_address(&at(i, 1)), source + kSize / 2, query < count);
  }
  commit_copies();
  const TeamNorm<T, kSize> norm(op.q_norm);
  await_copies<0>();

  // Two at a time, since neighbours are mostly heads of one row.
#pragma unroll 1
  for (int i = 0; i < kPerTeam && first_of_warp + i < count; i += 2) {
    const int positions[] = {__shfl_sync(kAllLanes, own_position, first_of_team + i),
                             __shfl_sync(kAllLanes, own_position, first_of_team + i + 1)};
    const HeadFloats normed[] = {norm({at(i, 0), at(i, 1)}), norm({at(i + 1, 0), at(i + 1, 1)})};
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      if (j == 0 || positions[1] != positions[0]) rope.move_to(positions[j]);
      const HeadFloats x = rope(normed[j]);
      at(i + j, 0) = pack<T>(x.halves[0]);
      at(i + j, 1) = pack<T>(x.halves[1]);
    }
  }
  if constexpr (WgmmaShape<kSize>::kKeptPanels > 0) fence_shared_for_async();
}

/// Stores the new keys and values, and clears the output rows that see nothing. The storers of all blocks share that
/// work in chunks. A chunk belongs to the block that claims it, so nobody ever waits for a block that has not started.
template <typename T, int kSize>
class KeyStore {
  static constexpr int kThreads = WgmmaShape<kSize>::kThreads - WgmmaShape<kSize>::kFirstStorer;
  static constexpr int kPerTeam = kSize == 256 ? 2 : 1;
  static constexpr int kChunkHeads = kThreads / kTeamLanes<kSize> * kPerTeam;

 public:
  __device__ KeyStore(const AttentionOp& op, const StagedAttention& plan) : op_(op), plan_(plan) {}

  /// By any thread, well ahead of work(), which takes the result.
  __device__ int first_claim() const { return leads() ? claim() : 0; }

  /// Until every chunk is claimed.
  __device__ void work(int first_claim, int (&claimed)[2]) const {
    if (leads()) claimed[0] = first_claim;
    sync_named(kStorersMeet, kThreads);
    int stored = 0;
    for (; claimed[stored % 2] < chunks(); ++stored) {
      store_chunk(claimed[stored % 2], claimed[(stored + 1) % 2]);
      sync_named(kStorersMeet, kThreads);
    }
    if (stored > 0 && leads()) {
      asm volatile("red.release.gpu.global.add.s32 [%0], %1;" ::"l"(&plan_.progress->stored), "r"(stored) : "memory");
    }
    __syncwarp();
  }

  /// By a whole warp. Once it is true, the warp may start copies of any page.
  __device__ bool is_complete() const {
    int stored;
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(stored) : "l"(&plan_.progress->stored) : "memory");
    if (__any_sync(kAllLanes, stored < chunks())) return false;
    fence_global_for_async();
    return true;
  }

 private:
  struct Head {
    int row;
    int index;
    int slot;  ///< Negative when there is nothing to store.
    int position;
    bool is_idle;
    T* page;
  };

  __device__ static int own_index() { return thread_index() - WgmmaShape<kSize>::kFirstStorer; }
  __device__ static bool leads() { return own_index() == kThreads - 1; }  // Its warp has no pages to load.
  __device__ int claim() const { return atomicAdd(&plan_.progress->claimed, 1); }
  __device__ int chunks() const { return ceil_div(max(op_.q.rows, op_.k.rows) * op_.kv_heads, int{kChunkHeads}); }

  __device__ Head find(int number) const {
    Head head{number / op_.kv_heads, number % op_.kv_heads, -1};
    head.is_idle = head.row < op_.q.rows && plan_.visible[head.row].end == 0;
    if (head.row < op_.k.rows) {
      head.slot = plan_.slots[head.row];
      head.position = position_of(op_, head.row);
    }
    if (head.slot >= 0) head.page = keys_of_page<T>(op_, plan_, head.index, head.slot / kPageSlots);
    return head;
  }

  __device__ static HeadPacks fetch(const Tensor& tensor, const Head& head) {
    if (head.slot < 0) return {};
    const T* source = address<T>(tensor, head.row, head.index * kSize + team_col<kSize>());
    return {
        {__ldcg(reinterpret_cast<const uint4*>(source)), __ldcg(reinterpret_cast<const uint4*>(source + kSize / 2))}};
  }

  __device__ static void put(T* page, int slot, const HeadFloats& x) {
    store(page + offset_in_page(kSize, slot, team_col<kSize>()), x.halves[0]);
    store(page + offset_in_page(kSize, slot, team_col<kSize>() + kSize / 2), x.halves[1]);
  }

  __device__ void clear_output(const Head& head) const {
    const int cols = op_.out.cols / op_.kv_heads;
#pragma unroll 1
    for (int col = team_col<kSize>(); col < cols; col += kSize / 2) {
      *reinterpret_cast<uint4*>(address<T>(op_.out, head.row, head.index * cols + col)) = {};
    }
  }

  __device__ void store_chunk(int chunk, int& next_claim) const {
    const int first = chunk * kChunkHeads + own_index() / kTeamLanes<kSize> * kPerTeam;
    TeamRope<kSize> rope(op_.rope);
    Head heads[kPerTeam];
#pragma unroll
    for (int i = 0; i < kPerTeam; ++i) heads[i] = find(first + i);
    await_inputs();

    HeadPacks keys[kPerTeam];
    HeadPacks values[kPerTeam];
#pragma unroll
    for (int i = 0; i < kPerTeam; ++i) {
      keys[i] = fetch(op_.k, heads[i]);
      values[i] = fetch(op_.v, heads[i]);
    }
    const TeamNorm<T, kSize> key_norm(op_.k_norm);
#pragma unroll
    for (int i = 0; i < kPerTeam; ++i) {
      if (i == 0 || heads[i].position != heads[0].position) rope.move_to(heads[i].position);
      const HeadFloats key = rope(key_norm(keys[i]));
      if (heads[i].slot >= 0) put(heads[i].page, heads[i].slot, key);
    }
    // Late enough for the other blocks to have made their first claims, and early enough to hide the round trip.
    const int next = leads() ? claim() : 0;
    const TeamNorm<T, kSize> value_norm(op_.v_norm);
#pragma unroll
    for (int i = 0; i < kPerTeam; ++i) {
      const HeadFloats value = value_norm(values[i]);
      if (heads[i].slot >= 0) put(heads[i].page + value_offset(op_), heads[i].slot, value);
      if (heads[i].is_idle) clear_output(heads[i]);
    }
    if (leads()) next_claim = next;
  }

  const AttentionOp& op_;
  const StagedAttention& plan_;
};

}  // namespace impasto::cuda
