#pragma once

#include "backend/cuda/kernels/summarize.cuh"

// The filters, without a sort. Each keeps the tokens from some logit up. Many blocks weigh a row's tokens into bins by
// their depth below the best, many list the few logits that the bins leave in doubt, and one settles those by a radix
// selection. Weights are integers, so that the order of atomic additions and of the list changes nothing.

namespace impasto::cuda {

inline constexpr int kBinBits = 11;
inline constexpr int kBins = 1 << kBinBits;
inline constexpr int kThreadBins = kBins / kRowThreads;

struct ChosenBin {
  int bin;  ///< kBins when the target is never reached.
  uint64_t weight_before;
};

/// The whole block finds the bin at which the weights, summed from the first on, reach `target`.
template <typename Weigh>
__device__ ChosenBin choose_bin(uint64_t target, Weigh weight_in) {
  __shared__ ChosenBin chosen;
  uint64_t weights[kThreadBins];
  uint64_t own = 0;
#pragma unroll
  for (int i = 0; i < kThreadBins; ++i) {
    weights[i] = weight_in(thread_index() * kThreadBins + i);
    own += weights[i];
  }
  const Scan<uint64_t> scan = block_scan(own);
  if (scan.total < target) return {kBins, scan.total};
  uint64_t before = scan.before;
#pragma unroll
  for (int i = 0; i < kThreadBins; ++i) {
    if (before < target && target <= before + weights[i]) chosen = {thread_index() * kThreadBins + i, before};
    before += weights[i];
  }
  __syncthreads();
  return chosen;
}

/// In shared memory.
struct Histogram {
  uint32_t low[kBins];  ///< In two words, since shared memory has no native 64-bit addition.
  uint32_t high[kBins];

  /// By the whole block.
  __device__ void clear() {
#pragma unroll
    for (int bin = thread_index(); bin < kBins; bin += kRowThreads) low[bin] = high[bin] = 0;
    __syncthreads();
  }

  __device__ void add(int bin, uint64_t weight) {
    const auto own_low = static_cast<uint32_t>(weight);
    const uint32_t own_high = static_cast<uint32_t>(weight >> 32) + (atomicAdd(&low[bin], own_low) > ~own_low ? 1 : 0);
    if (own_high != 0) atomicAdd(&high[bin], own_high);
  }

  __device__ uint64_t weight_in(int bin) const { return uint64_t{high[bin]} << 32 | low[bin]; }
};

/// What the kernels tell each other about a filtered row.
struct FilterState {
  unsigned long long weights[kBins];  ///< With a top_k, counts; otherwise masses.
  uint64_t unlisted_mass;             ///< Of the tokens that are surely kept.
  Softmax softmax;
  int listed;

  /// By a whole block.
  __device__ void clear() {
    for (int bin = thread_index(); bin < kBins; bin += kRowThreads) weights[bin] = 0;
    if (thread_index() == 0) listed = 0;
  }
};

/// A whole block calls each function.
class RowFilter {
 public:
  /// `list` has room for the whole row.
  __device__ RowFilter(const LogitRow& row, const GroupSummary* groups, Softmax softmax, FilterState& state,
                       float* list)
      : row_(row),
        filters_(row.draw.filters),
        groups_(groups),
        softmax_(softmax),
        state_(state),
        list_(list),
        floor_(find_floor()) {}

  /// The first step, which the blocks along x share.
  __device__ void weigh(Histogram& histogram) const {
    for (int group = first_shared_group(); group < row_.groups(); group += gridDim.x * kRowWarps) {
      if (groups_[group].best.value() < floor_) continue;
      const Floats<kLaneTokens> x = row_.load_group(group);
#pragma unroll
      for (int i = 0; i < kLaneTokens; ++i) {
        if (x[i] >= floor_) histogram.add(bin_of(x[i]), row_.has_top_k() ? 1 : weight_of(x[i]));
      }
    }
    __syncthreads();
    for (int bin = thread_index(); bin < kBins; bin += kRowThreads) {
      if (histogram.weight_in(bin) != 0) atomicAdd(&state_.weights[bin], histogram.weight_in(bin));
    }
  }

  /// The second, likewise. With a top_k it lists all that may be kept, and otherwise the one bin where top_p is
  /// reached.
  __device__ void list() const {
    const uint64_t target = row_.has_top_k() ? filters_.top_k : top_p_target(softmax_.total);
    const ChosenBin last = choose_bin(target, [&](int bin) { return state_.weights[bin]; });
    const int first = row_.has_top_k() ? 0 : last.bin;
    if (blockIdx.x == 0 && thread_index() == 0) state_.unlisted_mass = row_.has_top_k() ? 0 : last.weight_before;
    for (int group = first_shared_group(); group < row_.groups(); group += gridDim.x * kRowWarps) {
      if (first == kBins || bin_of(groups_[group].best.value()) > last.bin) continue;
      const Floats<kLaneTokens> x = row_.load_group(group);
      unsigned wanted = 0;
#pragma unroll
      for (int i = 0; i < kLaneTokens; ++i) {
        wanted |= x[i] >= floor_ && bin_of(x[i]) >= first && bin_of(x[i]) <= last.bin ? 1U << i : 0;
      }
      if (wanted == 0) continue;
      float* next = list_ + atomicAdd(&state_.listed, __popc(wanted));
#pragma unroll
      for (int i = 0; i < kLaneTokens; ++i) {
        if ((wanted >> i & 1) != 0) *next++ = x[i];
      }
    }
  }

  struct Outcome {
    Ranked drawn;
    float kept_mass;
  };

  /// The last, by one block.
  __device__ Outcome settle(Histogram& histogram, int noise_offset) const {
    float least = floor_;
    if (row_.has_top_k()) least = logit_reaching(least, filters_.top_k, true, histogram);
    if (filters_.top_p < 1) {
      const float whole = row_.has_top_k() && filters_.top_p_within_top_k ? mass_from(least) : softmax_.total;
      least = logit_reaching(least, top_p_target(whole) - state_.unlisted_mass, false, histogram);
    }
    if (filters_.min_p > 0) least = fmaxf(least, logit_of(filters_.min_p));
    return {draw_from(least, noise_offset), mass_from(least) / softmax_.total};
  }

 private:
  static constexpr float kMassScale = 0x1p40F;
  /// Up to this many listed logits, comparing each with all is quicker than a radix selection.
  static constexpr int kShortList = 3 * kWarp;

  __device__ static int first_shared_group() { return blockIdx.x * kRowWarps + warp_index(); }

  __device__ uint64_t weight_of(float x) const {
    return static_cast<uint64_t>(row_.mass(x, softmax_.best) * kMassScale);
  }
  __device__ float logit_of(float mass) const { return softmax_.best + fminf(logf(mass), 0) * row_.draw.temperature; }

  __device__ uint64_t top_p_target(float whole) const {
    return filters_.top_p < 1 ? static_cast<uint64_t>(fmaxf(filters_.top_p * whole * kMassScale, 1)) : ~uint64_t{0};
  }

  /// No token below it is kept, or counts towards what is.
  __device__ float find_floor() const {
    if (row_.has_top_k()) return -FLT_MAX;
    // Tokens this light could all go together, and take only half of what top_p drops.
    const float light = (1 - filters_.top_p) * softmax_.total / static_cast<float>(2 * row_.size);
    return fmaxf(logit_of(fmaxf(light, filters_.min_p)), -FLT_MAX);
  }

  /// Bins are 1/64 wide down to a depth of 8, then twice as wide for each doubling, and the last has no end.
  /// A high temperature stretches them.
  __device__ int bin_of(float x) const {
    constexpr float kNear = 8;
    const float depth = (softmax_.best - x) * fminf(row_.coldness / kLog2E, 1) + kNear;
    return min((__float_as_uint(depth) - __float_as_uint(kNear)) >> 14, kBins - 1U);
  }

  __device__ float mass_from(float least) const {
    uint64_t weight = 0;
    for (int i = thread_index(); i < state_.listed; i += kRowThreads)
      weight += list_[i] >= least ? weight_of(list_[i]) : 0;
    weight = block_reduce(weight, [](uint64_t own) { return warp_sum(own); });
    return static_cast<float>(weight + state_.unlisted_mass) / kMassScale;
  }

  /// The greatest listed logit at which those from it up reach `target`, in count or in weight, but at least `floor`.
  __device__ float logit_reaching(float floor, uint64_t target, bool counts, Histogram& histogram) const {
    const auto weigh = [&](float x) { return counts ? 1 : weight_of(x); };
    const int listed = state_.listed;
    return fmaxf(floor,
                 listed <= kShortList ? compare_all(listed, target, weigh) : select(listed, target, weigh, histogram));
  }

  template <typename Weigh>
  __device__ float compare_all(int listed, uint64_t target, Weigh weigh) const {
    __shared__ float logits[kShortList];
    __shared__ uint64_t weights[kShortList];
    const bool has_one = thread_index() < listed;
    const float own = has_one ? list_[thread_index()] : 0;
    if (has_one) {
      logits[thread_index()] = own;
      weights[thread_index()] = weigh(own);
    }
    __syncthreads();
    uint64_t reached = 0;
#pragma unroll 8
    for (int i = 0; i < (has_one ? listed : 0); ++i) reached += logits[i] >= own ? weights[i] : 0;
    return block_best(Ranked::of(key_of(reached >= target ? own : -INFINITY), 0)).value();
  }

  template <typename Weigh>
  __device__ float select(int listed, uint64_t target, Weigh weigh, Histogram& histogram) const {
    uint2 ends{};  // The greatest key, and the complement of the least.
    for (int i = thread_index(); i < listed; i += kRowThreads) {
      ends = {max(ends.x, key_of(list_[i])), max(ends.y, ~key_of(list_[i]))};
    }
    ends = block_reduce(ends, [](uint2 own) {
      return uint2{__reduce_max_sync(kAllLanes, own.x), __reduce_max_sync(kAllLanes, own.y)};
    });
    uint32_t top = ends.x;
    // The answer is one of the 2^bits keys from `top` down.
#pragma unroll 1
    for (int bits = max(32 - __clz(static_cast<int>(ends.x - ~ends.y)), 1); bits > 0; bits -= kBinBits) {
      const int shift = max(bits - kBinBits, 0);
      histogram.clear();
      for (int i = thread_index(); i < listed; i += kRowThreads) {
        const uint32_t key = key_of(list_[i]);
        if (key <= top && (top - key) >> shift < kBins) histogram.add((top - key) >> shift, weigh(list_[i]));
      }
      __syncthreads();
      const ChosenBin chosen = choose_bin(target, [&](int bin) { return histogram.weight_in(bin); });
      if (chosen.bin == kBins) return -INFINITY;
      top -= static_cast<uint32_t>(chosen.bin) << shift;
      target -= chosen.weight_before;
    }
    return value_of(top);
  }

  /// A group's unfiltered draw stands if it is kept. If not, the group is drawn from again, but only when that draw
  /// would have beaten all that stand, which is rare.
  __device__ Ranked draw_from(float least, int noise_offset) const {
    const auto stands = [&](const GroupSummary& group) {
      return group.best.value() >= least && row_.logits[min(group.drawn.id(), row_.size - 1)] >= least;
    };
    Ranked standing{};
    for (int i = thread_index(); i < row_.groups(); i += kRowThreads) {
      if (stands(groups_[i])) standing.keep_better(row_.draw_of(groups_[i], softmax_.best));
    }
    standing = block_best(standing);

    Ranked drawn = standing;
    for (int first = warp_index(); first < row_.groups(); first += kRowThreads) {
      const int own = first + lane_index() * kRowWarps;
      const bool is_open = own < row_.groups() && groups_[own].best.value() >= least &&
                           row_.draw_of(groups_[own], softmax_.best).bits > standing.bits;
      for (unsigned open = __ballot_sync(kAllLanes, is_open); open != 0; open &= open - 1) {
        const int group = first + (__ffs(static_cast<int>(open)) - 1) * kRowWarps;
        Floats<kLaneTokens> gaps = row_.load_group(group);
#pragma unroll
        for (int i = 0; i < kLaneTokens; ++i) gaps[i] = gaps[i] >= least ? softmax_.best - gaps[i] : INFINITY;
        drawn.keep_better(draw_in_group(row_, gaps, group, noise_offset));
      }
    }
    return block_best(drawn);
  }

  const LogitRow& row_;
  const Filters& filters_;
  const GroupSummary* groups_;
  Softmax softmax_;
  FilterState& state_;
  float* list_;
  float floor_;
};

}  // namespace impasto::cuda
