// The operations of towers and image transformers that work head by head.

#include <algorithm>
#include <bit>

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/media_operations.hpp"

namespace impasto::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kPerLane = kMostHeadSize / kWarp;
/// Heads that a group of lanes loads together. They share the turns, which it looks up once.
constexpr int kHeadsTogether = 4;

/// How a warp shares out heads: `lanes` neighbours take one, each with kPieces pieces of kWidth elements.
template <int kWidth, int kPieces>
struct HeadLanes {
  int lanes;

  __device__ int col(int element) const {
    return (element / kWidth * lanes + lane_index() % lanes) * kWidth + element % kWidth;
  }
  /// Where a column of this lane's head is in an array [element][lane].
  __device__ int place(int col) const {
    const int piece = col / kWidth;
    return (piece / lanes * kWidth + col % kWidth) * kWarp + lane_index() / lanes * lanes + piece % lanes;
  }
  __device__ float sum(float value) const {
    for (int distance = lanes / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
    return value;
  }
};

/// A lane's element becomes itself times `cosine`, plus the one at `partner` times `sine`.
struct ElementTurn {
  float cosine = 1;
  float sine = 0;
  int partner = 0;
};

__device__ ElementTurn turn_of(const Turns& turns, int row, int col) {
  const unsigned distance = turns.pair_distance;
  const unsigned half_run = col / distance;
  const int pair = static_cast<int>(half_run / 2 * distance + col % distance);
  const int sign = half_run % 2 == 0 ? -1 : 1;
  return {*address<float>(turns.cosines, row, pair), static_cast<float>(sign) * *address<float>(turns.sines, row, pair),
          col - sign * turns.pair_distance};
}

/// A warp takes some heads of one row; y counts the runs of heads.
template <int kWidth, int kPieces, int kHeads>
__global__ void __launch_bounds__(kWarps* kWarp)
    rotate_kernel(const __grid_constant__ RotateOp op, HeadLanes<kWidth, kPieces> share) {
  constexpr int kCount = kWidth * kPieces;
  __shared__ float of_warp[kWarps][kCount * kWarp];
  begin_kernel();
  const int row = static_cast<int>(blockIdx.x) * kWarps + warp_index();
  if (row >= op.in.rows) return;
  const int in_size = op.in.cols / op.heads;
  const int out_size = op.out.cols / op.heads;
  const auto head_at = [&](int index) {
    return (static_cast<int>(blockIdx.y) * kHeads + index) * (kWarp / share.lanes) + lane_index() / share.lanes;
  };

  Floats<kWidth> x[kHeads][kPieces] = {};
  Floats<kWidth> weights[kPieces];
#pragma unroll
  for (int piece = 0; piece < kPieces; ++piece) {
    const int col = share.col(piece * kWidth);
#pragma unroll
    for (int h = 0; h < kHeads; ++h) {
      if (head_at(h) < op.heads && col < in_size) x[h][piece] = load<kWidth>(op.in, row, head_at(h) * in_size + col);
    }
    weights[piece] = load_or<kWidth>(op.norm.weight, 0, col, 1);
  }
  const bool is_turned = op.turns.cosines.data != nullptr;
  ElementTurn turns[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (!is_turned) break;
    turns[i].partner = share.col(i);
    if (share.col(i) < in_size) turns[i] = turn_of(op.turns, row, share.col(i));
    turns[i].partner = share.place(turns[i].partner);
  }

  float* staged = of_warp[warp_index()];
#pragma unroll
  for (int h = 0; h < kHeads; ++h) {
    const auto element = [&](int i) -> float& { return x[h][i / kWidth][i % kWidth]; };
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) squares += element(i) * element(i);
    const float gain = op.norm.enabled ? rsqrtf(share.sum(squares) / static_cast<float>(in_size) + op.norm.epsilon) : 1;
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
      const int col = share.col(piece * kWidth);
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

template <int kWidth, int kPieces, int kHeads>
void rotate(Stream& stream, const RotateOp& op, int lanes) {
  const dim3 blocks(ceil_div(op.in.rows, kWarps), ceil_div(op.heads, kHeads * kWarp / lanes));
  stream.launch(rotate_kernel<kWidth, kPieces, kHeads>, {blocks, kWarps * kWarp}, op, {lanes});
}

}  // namespace

void enqueue(const Context& context, const RotateOp& op) {
  const int in_size = op.in.cols / op.heads;
  const int out_size = op.out.cols / op.heads;
  const int packs = std::max(in_size, out_size) / kPack;
  if (all_packed(op.in, op.norm.weight, op.out) && (in_size | out_size) % kPack == 0 && packs <= kWarp) {
    rotate<kPack, 1, kHeadsTogether>(context.stream, op, static_cast<int>(std::bit_ceil(static_cast<unsigned>(packs))));
  } else {
    rotate<1, kPerLane, 1>(context.stream, op, kWarp);
  }
}

void enqueue(const Context& context, const LocalAttentionOp& op) {
  context.stream.launch(local_attention_kernel, {dim3(op.q.rows, op.heads), kWarp}, op);
}

}  // namespace impasto::cuda
