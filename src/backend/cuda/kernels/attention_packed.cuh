#pragma once

#include "backend/cuda/kernels/attention.cuh"

// What all kernels on packed pages share. packed_pages.hpp says how those are laid out.

namespace impasto::cuda {

/// Runs are counted like slots, through all of the layout's pages.
__device__ inline std::byte* run_of(const AttentionOp& op, const StagedPart& part, int kv_head, unsigned run) {
  constexpr unsigned kPageRuns = kPageSlots / kRunSlots;
  const int64_t head = int64_t{op.layer} * op.kv_heads + kv_head;
  return static_cast<std::byte*>(part.plan.pages[run / kPageRuns]) +
         (head * kPageRuns + run % kPageRuns) * part.packed.run_bytes;
}

/// A row for each factor, and a column for each slot.
__device__ inline Tensor factors_of(const PackedPages& pages, const PackedSide& side, std::byte* run) {
  return {run + side.factors, pages.factor_dtype, 0, kRunSlots, kRunSlots};
}

/// One element of a key or a value, still rotated if it is TurboQuant's.
__device__ inline float decode_element(const PackedPages& pages, const PackedSide& side, std::byte* run, int slot,
                                       int col) {
  const unsigned bit = col * side.bits;
  const auto* words = reinterpret_cast<const uint32_t*>(run + side.codes) + slot * side.words + bit / 32;
  const uint32_t code = __funnelshift_r(words[0], words[1], bit) & ((1U << side.bits) - 1);
  const Tensor factors = factors_of(pages, side, run);
  if (side.is_turboquant()) return side.tables.levels[code] * load_one(factors, 0, slot);
  const int group = col / pages.group;
  return static_cast<float>(code) * load_one(factors, 2 * group, slot) + load_one(factors, 2 * group + 1, slot);
}

/// Shared memory for the tables of one side, so that a short kernel can fetch them while it waits for its inputs.
struct NearTables {
  float midpoints[255];
  float diagonal[kMostHeadSize];

  /// By the whole block, before a barrier.
  __device__ void fill(const PackedSide& side, int size) {
    if (!side.is_turboquant()) return;
    for (int i = thread_index(); i < (1 << side.bits) - 1; i += blockDim.x) midpoints[i] = side.tables.midpoints[i];
    for (int i = thread_index(); i < size; i += blockDim.x) diagonal[i] = side.tables.rotation[i];
  }
};

// TurboQuant's rotations, by one warp on a head in shared memory. Each starts and ends with the warp in step.

__device__ inline void multiply_by_hadamard(float* head, int size) {
  for (int distance = 1; distance < size; distance *= 2) {
    __syncwarp();
    for (int pair = lane_index(); pair < size / 2; pair += kWarp) {
      float* low = head + pair + (pair & -distance);
      const float difference = low[0] - low[distance];
      low[0] += low[distance];
      low[distance] = difference;
    }
  }
  __syncwarp();
}

__device__ inline void multiply_by_diagonal(const float* diagonal, float* head, int size) {
  for (int col = lane_index(); col < size; col += kWarp) head[col] *= diagonal[col];
  __syncwarp();
}

/// head[i] becomes the sum over j of matrix[i * out_stride + j * in_stride] * head[j].
__device__ inline void multiply_by_matrix(const float* matrix, int out_stride, int in_stride, float* head, int size) {
  float sums[kMostHeadSize / kWarp] = {};
#pragma unroll 1
  for (int j = 0; j < size; ++j) {
#pragma unroll
    for (int i = 0; i < kMostHeadSize / kWarp; ++i) {
      const int col = i * kWarp + lane_index();
      if (col < size) sums[i] += matrix[col * out_stride + j * in_stride] * head[j];
    }
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < kMostHeadSize / kWarp; ++i) {
    if (i * kWarp + lane_index() < size) head[i * kWarp + lane_index()] = sums[i];
  }
  __syncwarp();
}

__device__ inline void rotate_head(const PackedSide& side, const NearTables& near, float* head, int size) {
  if (__popc(size) != 1) {
    multiply_by_matrix(side.tables.rotation, size, 1, head, size);
    return;
  }
  multiply_by_diagonal(near.diagonal, head, size);
  multiply_by_hadamard(head, size);
}

__device__ inline void rotate_head_back(const PackedSide& side, const NearTables& near, float* head, int size) {
  if (__popc(size) != 1) {
    multiply_by_matrix(side.tables.rotation, 1, size, head, size);
    return;
  }
  multiply_by_hadamard(head, size);
  multiply_by_diagonal(near.diagonal, head, size);
}

/// Steps 1 and 2. The finished queries go to `queries`. Rows that see nothing are cleared, unless op.out is absent.
void prepare_packed(const Context& context, const AttentionOp& op, const StagedPart& part, const Tensor& queries);

/// Step 3 on tensor cores, for queries and means in float16.
void attend_packed_few(const Context& context, const AttentionOp& op, const StagedPart& part, const Splits& splits);
void attend_packed_flash(const Context& context, const AttentionOp& op, const StagedPart& part, const Splits& splits);

}  // namespace impasto::cuda
