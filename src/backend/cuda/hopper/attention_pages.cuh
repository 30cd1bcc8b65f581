#pragma once

#include "backend/cuda/hopper/attention_heads.cuh"

namespace impasto::cuda {

/// Stands in for the slots of a page that a tile does not see, which may hold anything that another sequence left.
static __device__ const uint4 kEmptyPanel[kPanelBytes / sizeof(uint4)] = {};

__device__ inline void load_run(uint32_t target, const void* source, int bytes, Barrier& barrier, Eviction eviction) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
          "r"(target),
      "l"(source), "r"(bytes), "r"(barrier.address()), "l"(static_cast<uint64_t>(eviction))
      : "memory");
}

/// Fills the stages. All gatherers call it; their first warp loads the keys and their second the values.
template <typename T, int kSize>
class PageLoader {
  using S = WgmmaShape<kSize>;

 public:
  __device__ PageLoader(const AttentionOp& op, const StagedAttention& plan, const AttentionWork& work,
                        AttentionShared<kSize>& shared)
      : op_(op),
        plan_(plan),
        work_(work),
        shared_(shared),
        warp_(__shfl_sync(kAllLanes, warp_index(), 0) - S::kFirstGatherer / kWarp) {
    move_to(warp_ == 0 || warp_ == 1 ? 0 : work.pages);
  }

  /// Fills what it can without the kernel's inputs.
  __device__ void load_early() {
    if (!plan_.cache_is_settled) return;
    // A large block starts only once the kernel before has left, and then its queries would queue behind a full ring.
    constexpr unsigned kTurns = kSize >= 256 ? 3 : S::kStages;
#pragma unroll 1
    while (turn_ < kTurns && work_.page(index_) < work_.tile.first_new_page) load();
  }

  /// Refills the stages of all turns up to `ended`, as each of them ends. New keys that are not yet stored are left
  /// for a later call, unless they are needed before that.
  __device__ void load_after(unsigned ended) {
#pragma unroll 1
    while (turn_ <= ended + S::kStages) {
      if (!keys_are_stored_ && work_.page(index_) >= work_.tile.first_new_page) {
        keys_are_stored_ = KeyStore<T, kSize>(op_, plan_).is_complete();
        if (!keys_are_stored_ && turn_ > ended + kNeededTurns) return;
      } else {
        load();
      }
    }
  }

 private:
  static constexpr unsigned kNever = ~0U;
  static constexpr unsigned kNeededTurns = 3;  ///< From a page's keys to its values.

  /// Reads the page's address ahead of the load that needs it.
  __device__ void move_to(unsigned index) {
    index_ = index;
    turn_ = kNever;
    if (index >= work_.pages) return;
    turn_ = warp_ == 0 ? work_.key_turn(index) : work_.value_turn(index);
    page_ = static_cast<const T*>(plan_.pages[work_.page(index)]);
  }

  __device__ void load() {
    const int head = (op_.layer * 2 + warp_) * op_.kv_heads + blockIdx.y;
    const T* source = page_ + int64_t{head} * kPageSlots * kSize;
    const int first = max(work_.tile.keys.first - work_.page(index_) * kPageSlots, 0);
    const int end = min(work_.tile.keys.end - work_.page(index_) * kPageSlots, kPageSlots);
    const uint32_t stage = shared_.stage(turn_);
    Barrier& full = shared_.stage_full[turn_ % S::kStages];
    shared_.stage_free[turn_ % S::kStages].wait(turn_ / S::kStages % 2 ^ 1);
    if (elect_one()) {
      full.arrive_and_expect(S::kStageBytes);
      const Eviction eviction = work_.tile.is_streamed() ? Eviction::first : Eviction::normal;
      if (end - first == kPageSlots) load_run(stage, source, S::kStageBytes, full, eviction);
    }
    __syncwarp();
    if (end - first < kPageSlots && lane_index() < 3 * S::kPanels) {
      // Three lanes for each panel: before the tile's keys, within them, and after.
      const int part = lane_index() / S::kPanels;
      const int from = part == 0 ? 0 : part == 1 ? first : end;
      const int to = part == 0 ? first : part == 1 ? end : kPageSlots;
      const int row = lane_index() % S::kPanels * kPageSlots + from;
      const void* rows = part == 1 ? static_cast<const void*>(source + row * kPanelCols) : kEmptyPanel;
      if (from < to) load_run(stage + row * kTileRowBytes, rows, (to - from) * kTileRowBytes, full);
    }
    __syncwarp();
    move_to(index_ + 1);
  }

  const AttentionOp& op_;
  const StagedAttention& plan_;
  const AttentionWork& work_;
  AttentionShared<kSize>& shared_;
  int warp_;
  unsigned index_;
  unsigned turn_;
  const T* page_ = nullptr;
  bool keys_are_stored_ = false;
};

}  // namespace impasto::cuda
