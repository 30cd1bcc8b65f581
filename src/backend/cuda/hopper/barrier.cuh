#pragma once

#include "backend/cuda/kernels/tensor_core.cuh"

// What the warps of a block that have different jobs synchronize with.

namespace impasto::cuda {

inline constexpr int kWarpgroup = 4 * kWarp;

/// The same in every lane, in a way that the compiler can see.
__device__ inline int warpgroup_index() { return __shfl_sync(kAllLanes, thread_index() / kWarpgroup, 0); }

/// True in one lane of a warp, all of which must call it.
__device__ inline bool elect_one() {
  int elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

/// An mbarrier, which must be in shared memory. A phase ends once all arrivals and all expected bytes have come.
class Barrier {
 public:
  /// Call publish_barriers() and synchronize before any other use.
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  __device__ void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }

  /// Arrives at this barrier's twin in a block of the cluster.
  __device__ void arrive_in(int block) {
    asm volatile(
        "{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [a]; }" ::"r"(
            address()),
        "r"(block)
        : "memory");
  }

  /// Arrives once the thread's copy_async() calls so far have finished, and does not wait for that.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }

  __device__ void expect(int bytes) {
    asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  __device__ void arrive_and_expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  /// Waits for the end of the phase with this parity. The first phase has parity 0, so at first 1 does not wait.
  __device__ void wait(int parity) {
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }" ::"r"(
                     address()),
                 "r"(parity)
                 : "memory");
  }

  __device__ uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

__device__ inline void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

/// A place in a ring of stages. A consumer waits for `parity`; a producer waits for room with `parity ^ 1`.
struct RingPosition {
  int stage = 0;
  int parity = 0;

  __device__ void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }
};

/// Named barriers, for `threads` threads in whole warps. Names go from 1 to 15; __syncthreads() has 0.
__device__ inline void sync_named(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}
__device__ inline void arrive_named(int name, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

__device__ inline void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

/// A whole warpgroup changes its registers per thread. The kernel needs __launch_bounds__(threads, 1).
template <int kRegisters>
__device__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
__device__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace impasto::cuda
