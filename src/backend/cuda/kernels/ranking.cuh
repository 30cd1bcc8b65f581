#pragma once

#include "backend/cuda/kernels/common.cuh"

namespace impasto::cuda {

/// An integer that orders as the float does.
__device__ inline uint32_t key_of(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);  // The sum turns -0 into 0.
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000;
}

__device__ inline float value_of(uint32_t key) { return __uint_as_float((key >> 31) != 0 ? key & 0x7FFFFFFF : ~key); }

/// An id with its key. Of two, the one with the greater key has the greater bits, and on a tie the one with the lower
/// id.
struct Ranked {
  uint64_t bits;  ///< Zero ranks below everything.

  __device__ static Ranked of(uint32_t key, int id) { return {uint64_t{key} << 32 | ~static_cast<uint32_t>(id)}; }
  __device__ uint32_t key() const { return static_cast<uint32_t>(bits >> 32); }
  __device__ float value() const { return value_of(key()); }
  __device__ int id() const { return static_cast<int>(~static_cast<uint32_t>(bits)); }
  __device__ void keep_better(Ranked other) { bits = other.bits > bits ? other.bits : bits; }
};

__device__ inline Ranked warp_best(Ranked own) {
  const uint32_t key = __reduce_max_sync(kAllLanes, own.key());
  const uint32_t low = __reduce_max_sync(kAllLanes, own.key() == key ? static_cast<uint32_t>(own.bits) : 0U);
  return {uint64_t{key} << 32 | low};
}

__device__ inline Ranked block_best(Ranked own) {
  return block_reduce(own, [](Ranked x) { return warp_best(x); });
}

}  // namespace impasto::cuda
