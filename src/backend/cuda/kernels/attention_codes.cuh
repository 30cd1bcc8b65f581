#pragma once

#include <numeric>

#include "backend/cuda/kernels/attention_packed.cuh"
#include "backend/cuda/kernels/tensor_core.cuh"

// From runs in shared memory to pairs of float16 for the tensor cores. The width of a code is a template argument only
// while words are cut into quads, which hold four codes in their low bits. All else is compiled once for all widths.

namespace impasto::cuda {

/// Starts to copy whole runs to shared memory. `threads` threads call it, and `thread` counts them.
__device__ inline void copy_runs(std::byte* target, const std::byte* source, int bytes, int thread, int threads) {
  for (int offset = thread * kPackBytes; offset < bytes; offset += threads * kPackBytes) {
    copy_async(shared_address(target + offset), source + offset, true);
  }
}

/// Unit `unit`, of kCodes codes, of each of kSlots slots.
template <int kSize, int kSlots, int kCodes>
struct Quads {
  uint32_t of[kSlots][kCodes / 4];

  __device__ Quads(const PackedSide& side, const std::byte* run, const int (&slots)[kSlots], unsigned unit) {
    const auto* codes = reinterpret_cast<const uint32_t*>(run + side.codes);
    switch (side.bits) {
      case 1: read<1>(codes, slots, unit); break;
      case 2: read<2>(codes, slots, unit); break;
      case 3: read<3>(codes, slots, unit); break;
      case 4: read<4>(codes, slots, unit); break;
      case 5: read<5>(codes, slots, unit); break;
      case 6: read<6>(codes, slots, unit); break;
      case 7: read<7>(codes, slots, unit); break;
      default: read<8>(codes, slots, unit); break;
    }
  }

 private:
  template <int kCount>
  struct alignas(4 * std::gcd(kCount, 4)) Words {
    uint32_t of[kCount];
  };

  template <int kBits>
  __device__ void read(const uint32_t* codes, const int (&slots)[kSlots], unsigned unit) {
    constexpr int kUnitBits = kBits * kCodes;
    constexpr int kMostSkipped = 32 - std::gcd(kUnitBits, 32);  // A unit may start within a word.
    constexpr int kWords = ceil_div(kUnitBits + kMostSkipped, 32);
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      const uint32_t* source = codes + slots[s] * (kSize * kBits / 32) + unit * kUnitBits / 32;
      Words<kWords> words;
      if constexpr (kMostSkipped == 0) {
        words = *reinterpret_cast<const Words<kWords>*>(source);
      } else {
#pragma unroll
        for (int i = 0; i < kWords; ++i) {
          words.of[i] = __funnelshift_r(source[i], i + 1 < kWords ? source[i + 1] : 0, unit * kUnitBits);
        }
      }
#pragma unroll
      for (int quad = 0; quad < kCodes / 4; ++quad) {
        const int word = quad * 4 * kBits / 32;
        const int shift = quad * 4 * kBits % 32;
        const bool straddles = shift + 4 * kBits > 32;
        of[s][quad] = straddles ? __funnelshift_r(words.of[word], words.of[min(word + 1, kWords - 1)], shift)
                                : words.of[word] >> shift;
      }
    }
  }
};

/// For the two halves of a pair.
struct PairFactors {
  __half2 scales;
  __half2 biases;
};

__device__ inline uint32_t bits_of(__half2 pair) { return reinterpret_cast<const uint32_t&>(pair); }
__device__ inline __half2 pair_of(uint32_t bits) { return reinterpret_cast<const __half2&>(bits); }

/// TurboQuant's levels for the widths that have more than a warp has lanes. In shared memory.
struct LevelTable {
  f16 levels[256];

  /// By the whole block, before a barrier.
  __device__ void fill(const PackedSide& side) {
    if (!side.is_turboquant()) return;
    for (int code = thread_index(); code < 1 << side.bits; code += blockDim.x) levels[code] = side.tables.levels[code];
  }
};

/// What a thread needs to decode the keys, or the values. All lanes of a warp decode together.
class SideDecoder {
 public:
  __device__ SideDecoder(const PackedPages& pages, const PackedSide& side, const LevelTable& table)
      : side_(side), table_(table) {
    group_shift_ = __ffs(pages.group) - 1;
    if (side.is_turboquant()) own_level_ = __half_as_ushort(side.tables.levels[lane_index() & mask()]);
  }

  __device__ const PackedSide& side() const { return side_; }

  /// For two elements of one slot, in the group of column `col`.
  __device__ PairFactors factors_of_slot(const std::byte* run, int slot, int col) const {
    const f16* scales = scales_of(run, col) + slot;
    return {__half2half2(scales[0]), __half2half2(scales[bias_distance()])};
  }

  /// For an element of an even slot and of the next.
  __device__ PairFactors factors_of_neighbours(const std::byte* run, int slot, int col) const {
    const f16* scales = scales_of(run, col) + slot;
    return {*reinterpret_cast<const __half2*>(scales), *reinterpret_cast<const __half2*>(scales + bias_distance())};
  }

  /// Calls use(decode), where decode(low, high, factors) makes a pair from the lowest codes of two words.
  template <typename Use>
  __device__ void with_decoding(const Use& use) const {
    constexpr uint32_t kLowHalves = 0x5410;
    if (!side_.is_turboquant()) {
      use([masks = mask() * 0x10001](uint32_t low, uint32_t high, PairFactors factors) {
        constexpr uint32_t kTwice1024 = 0x64006400;  // With that exponent, a mantissa counts in ones.
        const __half2 offset_codes = pair_of((__byte_perm(low, high, kLowHalves) & masks) | kTwice1024);
        return bits_of(__hfma2(__hsub2(offset_codes, pair_of(kTwice1024)), factors.scales, factors.biases));
      });
    } else if (side_.bits <= 5) {
      // The levels repeat across the lanes, so the bits above a code need no mask.
      use([this](uint32_t low, uint32_t high, PairFactors factors) {
        const uint32_t levels =
            __byte_perm(__shfl_sync(kAllLanes, own_level_, low), __shfl_sync(kAllLanes, own_level_, high), kLowHalves);
        return bits_of(__hmul2(pair_of(levels), factors.scales));
      });
    } else {
      use([this](uint32_t low, uint32_t high, PairFactors factors) {
        return bits_of(
            __hmul2(__halves2half2(table_.levels[low & mask()], table_.levels[high & mask()]), factors.scales));
      });
    }
  }

 private:
  __device__ uint32_t mask() const { return (1U << side_.bits) - 1; }
  /// TurboQuant has no biases, and ignores what it gets for them.
  __device__ int bias_distance() const { return side_.is_turboquant() ? 0 : kRunSlots; }
  __device__ const f16* scales_of(const std::byte* run, int col) const {
    return reinterpret_cast<const f16*>(run + side_.factors) + (col >> group_shift_) * 2 * kRunSlots;
  }

  const PackedSide& side_;
  const LevelTable& table_;
  int group_shift_;
  uint32_t own_level_ = 0;
};

}  // namespace impasto::cuda
