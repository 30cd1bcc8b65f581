// Steps 1 and 2 of attention for packed pages, with a warp for each head of q, k and v.

#include <algorithm>

#include "backend/cuda/kernels/attention_packed.cuh"
#include "backend/kv_affine.hpp"
#include "backend/kv_turboquant.hpp"

namespace impasto::cuda {
namespace {

constexpr int kWarps = 4;

/// A key or a value on its way into a slot. In shared memory.
struct Encoder {
  alignas(16) float elements[kMostHeadSize];
  uint8_t codes[kMostHeadSize];

  __device__ void encode_uniform(int size, int group, int bits, const Tensor& factors, int slot) {
    for (int first = 0; first < size; first += group) {
      float least = INFINITY;
      float greatest = -INFINITY;
      for (int col = first + lane_index(); col < first + group; col += kWarp) {
        least = fminf(least, elements[col]);
        greatest = fmaxf(greatest, elements[col]);
      }
      const AffineFit fit = AffineFit::of(-warp_max(-least), warp_max(greatest), bits);
      for (int col = first + lane_index(); col < first + group; col += kWarp) codes[col] = fit.code_of(elements[col]);
      if (lane_index() < 2) {
        store_one(factors, first / group * 2 + lane_index(), slot, lane_index() == 0 ? fit.scale : fit.bias);
      }
    }
  }

  __device__ void encode_turboquant(int size, const PackedSide& side, const NearTables& near, const Tensor& factors,
                                    int slot) {
    float squares = 0;
    for (int col = lane_index(); col < size; col += kWarp) squares += elements[col] * elements[col];
    const float length = sqrtf(warp_sum(squares));
    const float gain = 1 / fmaxf(length, kLeastTurboQuantLength);
    rotate_head(side, near, elements, size);
    for (int col = lane_index(); col < size; col += kWarp) {
      const float coordinate = elements[col] * gain;
      int code = 0;
      for (int step = 1 << (side.bits - 1); step > 0; step /= 2) {
        if (near.midpoints[code + step - 1] < coordinate) code += step;
      }
      codes[col] = code;
    }
    if (lane_index() == 0) store_one(factors, 0, slot, fminf(length, kLargestFloat16));
  }

  __device__ void write_codes(int size, int bits, uint32_t* words, int count) const {
    for (int index = lane_index(); index < count; index += kWarp) {
      uint32_t word = 0;
      for (int col = index * 32 / bits; col < size && col * bits < (index + 1) * 32; ++col) {
        const int shift = col * bits - index * 32;
        word |= shift >= 0 ? uint32_t{codes[col]} << shift : uint32_t{codes[col]} >> -shift;
      }
      words[index] = word;
    }
  }

  __device__ void store(int size, const PackedPages& pages, const PackedSide& side, const NearTables& near,
                        std::byte* run, int slot) {
    for (int col = lane_index(); col < size; col += kWarp) {
      elements[col] = fminf(fmaxf(elements[col], -kLargestPackedElement), kLargestPackedElement);
    }
    __syncwarp();
    const Tensor factors = factors_of(pages, side, run);
    if (side.is_turboquant()) {
      encode_turboquant(size, side, near, factors, slot);
    } else {
      encode_uniform(size, pages.group, side.bits, factors, slot);
    }
    __syncwarp();
    write_codes(size, side.bits, reinterpret_cast<uint32_t*>(run + side.codes) + slot * side.words, side.words);
  }
};

template <int kWidth>
__device__ void stage(StagedHead<kMostHeadSize>& staged, const AttentionOp& op, HeadRole own, int row) {
  switch (op.q.dtype) {
    case DType::bf16: staged.stage<bf16, kWidth>(op, own.role, row, own.head); break;
    case DType::f16: staged.stage<f16, kWidth>(op, own.role, row, own.head); break;
    default: staged.stage<float, kWidth>(op, own.role, row, own.head); break;
  }
}

template <int kWidth>
__global__ void prepare_packed_kernel(const __grid_constant__ AttentionOp op, const __grid_constant__ StagedPart part,
                                      Tensor queries) {
  __shared__ Rotation<kMostHeadSize> rotation;
  __shared__ StagedHead<kMostHeadSize> heads[kWarps];
  __shared__ Encoder encoders[kWarps];
  __shared__ NearTables tables[2];
  let_next_start();
  const int row = blockIdx.x;
  const int size = op.head_size;
  const HeadRole own = HeadRole::of(op, static_cast<int>(blockIdx.y) * kWarps + warp_index());
  const bool is_query = own.role == Role::query;
  const bool has_query = is_query && row < op.q.rows;
  const int slot = !is_query && own.head < op.kv_heads && row < op.k.rows ? part.plan.slots[row] : -1;
  const bool has_work = slot >= 0 || (has_query && part.plan.visible[row].end > 0);
  std::byte* run = slot >= 0 ? run_of(op, part, own.head, slot / kRunSlots) : nullptr;
  const PackedSide& side = own.role == Role::value ? part.packed.values : part.packed.keys;
  if (row == 0) prefetch_norms(op);
  const NearTables& near = tables[own.role == Role::value ? 1 : 0];
  tables[0].fill(part.packed.keys, size);
  tables[1].fill(part.packed.values, size);
  rotation.compute(op, row);
  await_inputs();

  StagedHead<kMostHeadSize>& staged = heads[warp_index()];
  if (has_work) stage<kWidth>(staged, op, own, row);
  __syncthreads();
  if (!has_work) {
    if (!has_query || op.out.data == nullptr) return;
    for (int col = lane_index(); col < size; col += kWarp) store_one(op.out, row, own.head * size + col, 0);
    return;
  }

  Encoder& encoder = encoders[warp_index()];
  for (int col = lane_index() * kWidth; col < size; col += kWarp * kWidth) {
    store(encoder.elements + col, staged.finished<kWidth>(op, own.role, rotation, col));
  }
  __syncwarp();
  if (!is_query) {
    encoder.store(size, part.packed, side, near, run, slot % kRunSlots);
    return;
  }
  if (side.is_turboquant()) rotate_head(side, near, encoder.elements, size);
  for (int col = lane_index(); col < size; col += kWarp) {
    store_one(queries, row, own.head * size + col, encoder.elements[col]);
  }
}

}  // namespace

void prepare_packed(const Context& context, const AttentionOp& op, const StagedPart& part, const Tensor& queries) {
  const dim3 heads(std::max(op.q.rows, op.k.rows), ceil_div(HeadRole::count(op), kWarps));
  const auto kernel = AttentionShape::of(op).packed ? prepare_packed_kernel<kPack> : prepare_packed_kernel<1>;
  context.stream.launch(kernel, {heads, kWarps * kWarp}, op, part, queries);
}

}  // namespace impasto::cuda
