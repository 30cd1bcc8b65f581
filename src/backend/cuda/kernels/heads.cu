// The operations of towers and image transformers that work head by head.

#include <algorithm>

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/media_operations.hpp"

namespace impasto::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kPerLane = kMostHeadSize / kWarp;
/// Heads that a group of lanes loads together. They share the turns, which it looks up once.
constexpr int kHeadsTogether = 4;

/// How a warp shares out heads: kLanes neighbours take one, each with pieces of kWidth elements.
template <int kWidth, unsigned kLanes>
struct HeadLanes {
  __device__ static int col(int element) {
    return (element / kWidth * kLanes + threadIdx.x % kLanes) * kWidth + element % kWidth;
  }
  /// Where a column of this lane's head is in an array [element][lane].
  __device__ static int place(unsigned col) {
    const unsigned piece = col / kWidth;
    return (piece / kLanes * kWidth + col % kWidth) * kWarp + threadIdx.x % kWarp / kLanes * kLanes + piece % kLanes;
  }
};

/// A lane's element becomes itself times `cosine`, plus the one at `partner` times `sine`.
struct ElementTurn {
  float cosine = 1;
  float sine = 0;
  int partner = 0;
};

__device__ ElementTurn turn_of(const Turns& turns, int row, int col) {
  const int distance = turns.pair_distance;
  // Exact for numbers this small, and far quicker than dividing integers.
  const auto half_run = static_cast<int>(__fdividef(static_cast<float>(col) + 0.5F, static_cast<float>(distance)));
  const int pair = col - ((half_run + 1) >> 1) * distance;
  const float sine = *address<float>(turns.sines, row, pair);
  const bool is_first = (half_run & 1) == 0;
  return {*address<float>(turns.cosines, row, pair), is_first ? -sine : sine,
          is_first ? col + distance : col - distance};
}

/// A warp takes some heads of one row; y counts the runs of heads.
template <typename In, int kWidth, int kPieces, int kLanes, int kHeads>
__global__ void __launch_bounds__(kWarps* kWarp)
    rotate_kernel(const __grid_constant__ RotateOp op, int in_size, int out_size) {
  using Lanes = HeadLanes<kWidth, kLanes>;
  constexpr int kCount = kWidth * kPieces;
  __shared__ float of_warp[kWarps][kCount * kWarp];
  begin_kernel();
  const int row = static_cast<int>(blockIdx.x) * kWarps + warp_index();
  if (row >= op.in.rows) return;
  const auto head_at = [&](int index) {
    return (static_cast<int>(blockIdx.y) * kHeads + index) * (kWarp / kLanes) + lane_index() / kLanes;
  };

  Floats<kWidth> x[kHeads][kPieces];
  Floats<kWidth> weights[kPieces];
#pragma unroll
  for (int piece = 0; piece < kPieces; ++piece) {
    const int col = Lanes::col(piece * kWidth);
#pragma unroll
    for (int h = 0; h < kHeads; ++h) {
      // Lanes with nothing to load do so anyway, since a branch would keep the loads from being under way together.
      x[h][piece] =
          load<kWidth>(address<In>(op.in, row, min(head_at(h), op.heads - 1) * in_size + min(col, in_size - kWidth)));
      if (col >= in_size) x[h][piece] = {};
    }
    weights[piece] = load_or<kWidth>(op.norm.weight, 0, col, 1);
  }
  const bool is_turned = op.turns.cosines.data != nullptr;
  ElementTurn turns[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (!is_turned) break;
    turns[i].partner = Lanes::col(i);
    if (Lanes::col(i) < in_size) turns[i] = turn_of(op.turns, row, Lanes::col(i));
    turns[i].partner = Lanes::place(turns[i].partner);
  }

  float* staged = of_warp[warp_index()];
#pragma unroll
  for (int h = 0; h < kHeads; ++h) {
    const auto element = [&](int i) -> float& { return x[h][i / kWidth][i % kWidth]; };
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) squares += element(i) * element(i);
    const float gain =
        op.norm.enabled ? rsqrtf(__fdividef(warp_sum<kLanes>(squares), static_cast<float>(in_size)) + op.norm.epsilon)
                        : 1;
#pragma unroll
    for (int i = 0; i < kCount; ++i) element(i) *= gain * weights[i / kWidth][i % kWidth];
    if (is_turned) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) staged[i * kWarp + lane_index()] = element(i);
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        element(i) = element(i) * turns[i].cosine + staged[turns[i].partner] * turns[i].sine;
      __syncwarp();
    }
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const int col = Lanes::col(piece * kWidth);
      if (head_at(h) < op.heads && col < out_size) store(op.out, row, head_at(h) * out_size + col, x[h][piece]);
    }
  }
}

/// A warp takes head y of row x.
__global__ void local_attention_kernel(const __grid_constant__ LocalAttentionOp op) {
  begin_kernel();
  const int row = blockIdx.x;
  const int size = op.q.cols / op.heads;
  const int first = static_cast<int>(blockIdx.y) * size;
  __shared__ float sums[kMostHeadSize];
  for (int col = lane_index(); col < size; col += kWarp) sums[col] = 0;
  float peak = -op.soft_cap;
  float total = 0;
  for (int distance = 0; distance < min(row + 1, op.distances.rows); ++distance) {
    float score = 0;
    for (int col = first + lane_index(); col < first + size; col += kWarp) {
      score += load_one(op.q, row, col) * (load_one(op.k, row - distance, col) + load_one(op.distances, distance, col));
    }
    score = op.soft_cap * tanhf(warp_sum(score) / op.soft_cap);
    const float fade = expf(peak - fmaxf(peak, score));
    peak = fmaxf(peak, score);
    const float share = expf(score - peak);
    total = total * fade + share;
    for (int col = lane_index(); col < size; col += kWarp) {
      sums[col] = sums[col] * fade + share * load_one(op.v, row - distance, first + col);
    }
  }
  for (int col = lane_index(); col < size; col += kWarp) store_one(op.out, row, first + col, sums[col] / total);
}

template <typename In>
void rotate(Stream& stream, const RotateOp& op) {
  const int in_size = op.in.cols / op.heads;
  const int out_size = op.out.cols / op.heads;
  const auto launch = [&](auto kernel, int warp_heads) {
    const dim3 blocks(ceil_div(op.in.rows, kWarps), ceil_div(op.heads, warp_heads));
    stream.launch(kernel, {blocks, kWarps * kWarp}, op, in_size, out_size);
  };
  const int packs = std::max(in_size, out_size) / kPack;
  if (!all_packed(op.in, op.norm.weight, op.out) || (in_size | out_size) % kPack != 0 || packs > kWarp) {
    launch(rotate_kernel<In, 1, kPerLane, kWarp, 1>, 1);
  } else if (packs > kWarp / 2) {
    launch(rotate_kernel<In, kPack, 1, kWarp, kHeadsTogether>, kHeadsTogether);
  } else {
    launch(rotate_kernel<In, kPack, 1, kWarp / 2, kHeadsTogether>, 2 * kHeadsTogether);
  }
}

}  // namespace

void enqueue(const Context& context, const RotateOp& op) {
  if (op.in.dtype == DType::bf16) {
    rotate<bf16>(context.stream, op);
  } else if (op.in.dtype == DType::f16) {
    rotate<f16>(context.stream, op);
  } else {
    rotate<float>(context.stream, op);
  }
}

void enqueue(const Context& context, const LocalAttentionOp& op) {
  context.stream.launch(local_attention_kernel, {dim3(op.q.rows, op.heads), kWarp}, op);
}

}  // namespace impasto::cuda
