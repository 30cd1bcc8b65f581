#pragma once

#include "backend/cuda/kernels/summarize.cuh"

// The filters, without a sort. Each keeps the tokens from some key up, and a radix selection finds that key.
// A whole block calls each function.

namespace impasto::cuda {

inline constexpr int kFilterThreads = 1024;

inline constexpr int kBinBits = 11;
inline constexpr uint32_t kBins = 1 << kBinBits;
static_assert(kBins == 2 * kFilterThreads);

/// In shared memory. Weights are integers, so that the order of the atomic additions changes nothing.
struct Histogram {
  uint2 bins[kBins];  ///< Low and high words: shared memory has no native 64-bit addition.
  uint32_t chosen_bin;
  uint64_t weight_above;

  __device__ void add(uint32_t bin, uint64_t weight) {
    const auto low = static_cast<uint32_t>(weight);
    const uint32_t high = static_cast<uint32_t>(weight >> 32) + (atomicAdd(&bins[bin].x, low) > ~low ? 1 : 0);
    if (high != 0) atomicAdd(&bins[bin].y, high);
  }

  __device__ uint64_t weight_in(uint32_t bin) const { return uint64_t{bins[bin].y} << 32 | bins[bin].x; }

  /// Chooses the bin at which the weights, summed from the top, reach `target`. False if they never do.
  __device__ bool choose_bin(uint64_t target) {
    const uint32_t upper = kBins - 1 - 2 * threadIdx.x;
    const uint64_t first = weight_in(upper);
    const uint64_t both = first + weight_in(upper - 1);
    const Scan<uint64_t> scan = block_scan(both);
    if (scan.before < target && target <= scan.before + both) {
      const bool in_first = target <= scan.before + first;
      chosen_bin = in_first ? upper : upper - 1;
      weight_above = scan.before + (in_first ? 0 : first);
    }
    __syncthreads();
    return scan.total >= target;
  }

  /// The greatest key from `floor` up such that the weights at or above it reach `target`, or `floor` if none does.
  /// visit(least, add) must call add(key, weight) for every item with a key of at least `least`.
  template <typename Visit>
  __device__ uint32_t select_key(uint32_t floor, uint64_t target, Visit visit) {
    uint32_t prefix = 0;
#pragma unroll 1
    for (int shift = 2 * kBinBits; shift >= 0; shift -= kBinBits) {
      bins[threadIdx.x] = bins[kFilterThreads + threadIdx.x] = {};
      __syncthreads();
      visit(max(floor, prefix), [&](uint32_t key, uint64_t weight) {
        if ((key - prefix) >> shift < kBins) add((key - prefix) >> shift, weight);
      });
      __syncthreads();
      if (!choose_bin(target)) return floor;
      prefix += chosen_bin << shift;
      target -= weight_above;
    }
    return prefix;
  }
};

class RowFilter {
 public:
  /// `total` is the row's sum of exp((x - best) / temperature), and masses are in the same unit.
  __device__ RowFilter(const LogitRow& row, const GroupSummary* groups, float best, float total, Histogram& histogram)
      : row_(row), groups_(groups), best_(best), total_(total), histogram_(histogram) {}

  struct Outcome {
    Ranked drawn;
    float mass;
  };

  __device__ Outcome draw() const {
    const Filters& filters = row_.draw.filters;
    uint32_t least = key_of(-FLT_MAX);
    if (row_.has_top_k()) least = key_reaching(least, filters.top_k, [](float /*x*/) { return 1; });
    if (filters.top_p < 1) {
      least = top_p_key(least, row_.has_top_k() && filters.top_p_within_top_k ? mass_from(least) : total_);
    }
    if (filters.min_p > 0) least = max(least, key_of_mass(filters.min_p));

    Ranked drawn{};
    float mass = 0;
    for_each_token(least, [&](int token, float x) {
      mass += mass_of(x);
      const float score = (x - best_) * row_.draw_coldness + gumbel(random_word(row_.draw.key, token));
      drawn.keep_better(Ranked::of(key_of(score), token));
    });
    return {block_best(drawn), block_sum(mass)};
  }

 private:
  static constexpr float kMassScale = 0x1p40F;

  __device__ float mass_of(float x) const { return __expf(row_.distance(x, best_)); }
  __device__ uint32_t key_of_mass(float mass) const {
    return key_of(best_ + fminf(logf(mass), 0) * row_.draw.temperature);
  }

  /// Calls visit(token, x) for the tokens from key `least` up, and reads no group that has none.
  template <typename Visit>
  __device__ void for_each_token(uint32_t least, Visit visit) const {
    constexpr int kWarps = kFilterThreads / kWarp;
    const float least_x = value_of(least);
    for (int first = warp_index(); first < row_.groups(); first += kFilterThreads) {
      const int own = first + lane_index() * kWarps;
      unsigned wanted = __ballot_sync(kAllLanes, own < row_.groups() && groups_[own].best.key() >= least);
      for (; wanted != 0; wanted &= wanted - 1) {
        const int group = first + (__ffs(static_cast<int>(wanted)) - 1) * kWarps;
        const Floats<kLaneTokens> x = row_.load_group(group);
        // Few tokens pass, so each lane goes through its own and does not idle through the others'.
        unsigned passed = 0;
#pragma unroll
        for (int i = 0; i < kLaneTokens; ++i) passed |= x[i] >= least_x ? 1U << i : 0;
        for (; passed != 0; passed &= passed - 1) {
          const int token = token_of(group, __ffs(static_cast<int>(passed)) - 1);
          visit(token, row_.logits[token]);
        }
      }
    }
  }

  __device__ float mass_from(uint32_t least) const {
    float mass = 0;
    for_each_token(least, [&](int /*token*/, float x) { mass += mass_of(x); });
    return block_sum(mass);
  }

  /// The greatest key from `floor` up at which the tokens' weights, summed from the top, reach `target`.
  template <typename Weigh>
  __device__ uint32_t key_reaching(uint32_t floor, uint64_t target, Weigh weight_of) const {
    // Where the groups' best tokens alone reach it is a higher floor, and often leaves few groups to read.
    floor = histogram_.select_key(floor, target, [&](uint32_t least, auto add) {
      for (int group = thread_index(); group < row_.groups(); group += kFilterThreads) {
        const Ranked best = groups_[group].best;
        if (best.key() >= least) add(best.key(), weight_of(best.value()));
      }
    });
    return histogram_.select_key(floor, target, [&](uint32_t least, auto add) {
      for_each_token(least, [&](int /*token*/, float x) { add(key_of(x), weight_of(x)); });
    });
  }

  __device__ uint32_t top_p_key(uint32_t floor, float whole) const {
    const float share = row_.draw.filters.top_p;
    // Tokens this light could all go together, and take only half of what the filter drops.
    floor = max(floor, key_of_mass((1 - share) * whole / static_cast<float>(2 * row_.size)));
    const auto target = static_cast<uint64_t>(fmaxf(share * whole * kMassScale, 1));
    return key_reaching(floor, target, [&](float x) { return static_cast<uint64_t>(mass_of(x) * kMassScale); });
  }

  const LogitRow& row_;
  const GroupSummary* groups_;
  float best_;
  float total_;
  Histogram& histogram_;
};

}  // namespace impasto::cuda
