#pragma once

#include "backend/cuda/hopper/attention_heads.cuh"

namespace impasto::cuda {

/// Stands in for the slots of a page that a tile does not see, which may hold anything that another sequence left.
static __device__ const uint4 kEmptyPanel[kPanelBytes / sizeof(uint4)] = {};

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
#pragma unroll 1
    while (turn_ < S::kStages && plan_.cache_is_settled && work_.page(index_) < work_.tile.first_new_page) load();
  }

  /// Refills the stages of all turns up to `ended`, as each of them ends.
  __device__ void load_after(unsigned ended) {
#pragma unroll 1
    while (turn_ <= ended + S::kStages) {
      if (!keys_are_stored_ && work_.page(index_) >= work_.tile.first_new_page) {
        KeyStore<T, kSize>(op_, plan_).await_all();
        keys_are_stored_ = true;
      }
      load();
    }
  }

 private:
  static constexpr unsigned kNever = ~0U;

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
      if (end - first == kPageSlots) load_run(stage, source, S::kStageBytes, full);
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
