#pragma once

#include "backend/cuda/kernels/common.cuh"

// The sm_80 instructions that the tensor-core kernels are made of. In a fragment, lane l holds columns 2 (l % 4) and
// 2 (l % 4) + 1 of row l / 4 of each 8 x 8 block.

namespace impasto::cuda {

inline constexpr int kPackBytes = 16;

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// The offset of a pack in a tile whose rows are permuted so that eight of them spread a column over all banks.
template <int kRowPacks>
__device__ uint32_t swizzled(int row, int pack) {
  return (row * kRowPacks + (pack ^ (row % 8))) * kPackBytes;
}

/// Starts to copy one pack to shared memory, or to clear it when `present` is false.
__device__ inline void copy_async(uint32_t target, const void* source, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(present ? 16 : 0)
               : "memory");
}

/// For weights, which are read once: they should not push activations out of L2.
__device__ inline uint64_t evict_first_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

__device__ inline void copy_async(uint32_t target, const void* source, bool present, uint64_t policy) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(target), "l"(source),
               "r"(present ? 16 : 0), "l"(policy)
               : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most this many of the thread's latest commits are still under way.
template <int kPending>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Four 8 x 8 blocks. Lanes 8 i to 8 i + 7 give the addresses of the rows of block i.
__device__ inline uint4 load_blocks(uint32_t row) {
  uint4 blocks;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(blocks.x), "=r"(blocks.y), "=r"(blocks.z), "=r"(blocks.w)
               : "r"(row)
               : "memory");
  return blocks;
}

__device__ inline uint4 load_blocks_transposed(uint32_t row) {
  uint4 blocks;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(blocks.x), "=r"(blocks.y), "=r"(blocks.z), "=r"(blocks.w)
               : "r"(row)
               : "memory");
  return blocks;
}

/// Among each four lanes, word j of lane i becomes word i of lane j. That turns a pack for each lane into a fragment's
/// rows of four blocks, and back.
__device__ inline uint4 transpose_quad(uint4 words) {
  const auto trade = [](uint32_t& lower, uint32_t& upper, int distance) {
    const bool is_upper_lane = (lane_index() & distance) != 0;
    const uint32_t received = __shfl_xor_sync(kAllLanes, is_upper_lane ? lower : upper, distance);
    lower = is_upper_lane ? received : lower;
    upper = is_upper_lane ? upper : received;
  };
  trade(words.x, words.y, 1);
  trade(words.z, words.w, 1);
  trade(words.x, words.z, 2);
  trade(words.y, words.w, 2);
  return words;
}

/// sums[16 x 8] += a[16 x 16] b[8 x 16]^T. The blocks of `a` go down, then across; sums 2 and 3 are of the lower rows.
template <typename T>
__device__ void multiply_add(float (&sums)[4], uint4 a, uint32_t b_left, uint32_t b_right) {
  if constexpr (std::is_same_v<T, bf16>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_left), "r"(b_right));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_left), "r"(b_right));
  }
}

}  // namespace impasto::cuda
