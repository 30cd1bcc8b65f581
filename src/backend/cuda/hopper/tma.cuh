#pragma once

#include "backend/cuda/hopper/barrier.cuh"
#include "backend/cuda/hopper/tensor_map.hpp"

// Copies by the tensor memory accelerator. One thread starts each, and its bytes then count towards a barrier.
// Coordinates are in elements, the innermost first; targets are addresses in shared memory.

namespace impasto::cuda {

/// What L2 does with the lines that a copy reads. The values are those of `createpolicy` for a fraction of 1.
enum class Eviction : uint64_t { normal = 0x1000000000000000, first = 0x12F0000000000000 };

/// The block's dynamic shared memory from its first multiple of kTileAlignment. Launch with that many bytes to spare.
template <typename Layout>
__device__ Layout& aligned_shared() {
  extern __shared__ uint8_t unaligned_shared[];
  return *reinterpret_cast<Layout*>(unaligned_shared + (0 - shared_address(unaligned_shared)) % kTileAlignment);
}

__device__ inline void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Goes between a thread's plain writes to shared memory and the barrier after which wgmma or a copy reads them.
__device__ inline void fence_shared_for_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// The same for global memory that this very kernel writes plainly and reads by copies, on either side of the flag.
__device__ inline void fence_global_for_async() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

__device__ inline void load_tile(uint32_t target, const TensorMap& map, int x, int y, Barrier& barrier,
                                 Eviction eviction = Eviction::normal) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(target),
      "l"(&map), "r"(x), "r"(y), "r"(barrier.address()), "l"(static_cast<uint64_t>(eviction))
      : "memory");
}

__device__ inline void load_tile(uint32_t target, const TensorMap& map, int x, int y, int z, Barrier& barrier,
                                 Eviction eviction = Eviction::normal) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(target),
      "l"(&map), "r"(x), "r"(y), "r"(z), "r"(barrier.address()), "l"(static_cast<uint64_t>(eviction))
      : "memory");
}

/// A run of whole packs, as it is.
__device__ inline void load_run(uint32_t target, const void* source, int bytes, Barrier& barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(target),
               "l"(source), "r"(bytes), "r"(barrier.address())
               : "memory");
}

}  // namespace impasto::cuda
