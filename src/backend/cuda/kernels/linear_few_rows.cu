// LinearOp for a few rows, where all that counts is that the weights never stop flowing.
//
// A block takes tiles of 16 weight rows, and its warps take turns along them. Each warp streams its own columns through
// its own ring in shared memory, so only the end of a tile needs a barrier. A block takes under half of a processor,
// which lets the next product fill its rings while this one, or an attention between them, still runs. It also takes
// over a third, and there is one block for each processor: otherwise some processors get two blocks of one product.

#include <algorithm>

#include "backend/cuda/kernels/few_rows.cuh"
#include "backend/cuda/kernels/linear.hpp"
#include "backend/cuda/matrix.hpp"

namespace impasto::cuda {
namespace {

using namespace few_rows;

constexpr int kStages = 5;
constexpr int kWarpPacks = 8;
constexpr int kWarpCols = kWarpPacks * kPack;
constexpr int kStepCols = kWarps * kWarpCols;
constexpr int kWarpStageBytes = kTileRows * kWarpPacks * kPackBytes;

/// The sums are [2][warp][input row][tile row], for two tiles in turn.
Layout layout_for(const Tensor& in) {
  return {in, kStepCols, kWarps * kStages * kWarpStageBytes, 2 * std::min(in.rows, kMostRows)};
}

/// The outputs, cut into nearly equal tiles whose number is a multiple of the blocks'.
struct Tiling {
  int tiles;
  int least_outputs;
  int larger_tiles;  ///< The first ones have one output more.
};

constexpr int most_tile_outputs(bool gated) { return gated ? kTileRows / 2 : kTileRows; }

/// Up to 16 weight rows. A gated tile holds eight gate rows and then their eight up rows.
class Tile {
 public:
  /// The block's first.
  __device__ Tile(const LinearOp& op, const Tiling& tiling) : op_(op), tiling_(tiling) {}

  __device__ bool exists() const { return index_ < tiling_.tiles; }
  __device__ void advance() { index_ += gridDim.x; }

  __device__ bool is_up(int tile_row) const { return tile_row >= most_tile_outputs(op_.gated); }
  __device__ bool has(int tile_row) const {
    return offset(tile_row) < tiling_.least_outputs + (index_ < tiling_.larger_tiles ? 1 : 0);
  }
  __device__ int weight_row(int tile_row) const {
    const int first = index_ * tiling_.least_outputs + min(index_, tiling_.larger_tiles);
    return has(tile_row) ? first + offset(tile_row) + (is_up(tile_row) ? op_.out.cols : 0) : 0;
  }

 private:
  __device__ int offset(int tile_row) const { return tile_row & (most_tile_outputs(op_.gated) - 1); }

  const LinearOp& op_;
  const Tiling& tiling_;
  int index_ = blockIdx.x;
};

/// Walks one warp's share of the block's tiles, and copies a step of it at a time.
template <typename T>
class WeightReader {
 public:
  __device__ WeightReader(const LinearOp& op, const T* weight, const Tiling& tiling, int steps)
      : op_(op), weight_(weight), tile_(op, tiling), steps_(steps) {}

  __device__ void copy_next(uint32_t stage) {
    if (tile_.exists()) {
      const int pack = lane_index() % kWarpPacks;
      const int col = step_ * kStepCols + warp_index() * kWarpCols + pack * kPack;
      const bool present = col < op_.in.cols;
#pragma unroll
      for (int i = 0; i < kTileRows * kWarpPacks / kWarp; ++i) {
        const int row = i * (kWarp / kWarpPacks) + lane_index() / kWarpPacks;
        const T* source = row_of(tile_, row) + (present ? col : 0);
        copy_async(stage + swizzled<kWarpPacks>(row, pack), source, present && tile_.has(row), policy_);
      }
      if (++step_ == steps_) {
        step_ = 0;
        tile_.advance();
      }
    }
    commit_copies();
  }

  /// The block has L2 fetch its next few steps.
  __device__ void prefetch_steps(int count) const {
    if (thread_index() >= count * kTileRows) return;
    Tile tile = tile_;
    int step = step_ + thread_index() / kTileRows;
    for (; step >= steps_; step -= steps_) tile.advance();
    const int row = thread_index() % kTileRows;
    if (!tile.exists() || !tile.has(row)) return;
    const int col = step * kStepCols;
    prefetch_run(row_of(tile, row) + col, min(kStepCols, op_.in.cols - col) * static_cast<int>(sizeof(T)));
  }

 private:
  __device__ const T* row_of(const Tile& tile, int tile_row) const {
    return weight_ + static_cast<int64_t>(tile.weight_row(tile_row)) * op_.in.cols;
  }

  const LinearOp& op_;
  const T* weight_;
  Tile tile_;
  int steps_;
  uint64_t policy_ = evict_first_policy();
  int step_ = 0;
};

/// Adds up the warps' sums. Thread t finishes tile row t % 16 of input row t / 16.
__device__ void finish_tile(const LinearOp& op, const Tile& tile, const float (&own)[4], float* sums, float gain,
                            float bias) {
  const int rows = op.in.rows;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = lane_index() % 4 * 2 + i % 2;
    if (row < rows) sums[(warp_index() * rows + row) * kTileRows + i / 2 * 8 + lane_index() / 4] = own[i];
  }
  __syncthreads();
  if (warp_index() * kWarp >= rows * kTileRows) return;

  const int row = thread_index() / kTileRows;
  const int tile_row = thread_index() % kTileRows;
  float sum = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) sum += sums[(warp * rows + min(row, rows - 1)) * kTileRows + tile_row];
  const float y = sum * gain + bias;
  const float up = __shfl_down_sync(kAllLanes, y, kTileRows / 2);
  if (row < rows && !tile.is_up(tile_row) && tile.has(tile_row))
    write_output(op, row, tile.weight_row(tile_row), y, up);
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 4) few_rows_kernel(const __grid_constant__ LinearOp op, const T* weight,
                                                               const __grid_constant__ Tiling tiling, Layout layout) {
  extern __shared__ __align__(128) std::byte shared[];
  let_next_start();
  if (blockIdx.x == 0) prefetch_vector(op.norm.weight);
  const uint32_t ring = shared_address(shared) + warp_index() * kStages * kWarpStageBytes;
  WeightReader<T> reader(op, weight, tiling, layout.steps);
#pragma unroll 1
  for (int stage = 0; stage < kStages; ++stage) reader.copy_next(ring + stage * kWarpStageBytes);
  // A gated product starts during an attention, when memory has the most time to spare.
  reader.prefetch_steps(op.gated ? 4 : 2);
  await_inputs();

  auto* input = reinterpret_cast<T*>(shared + layout.input);
  auto* squares = reinterpret_cast<float*>(shared + layout.squares);
  stage_input(op, layout, input, squares, [](uint4) {});
  __syncthreads();
  const float gain = norm_gain(op, squares, thread_index() / kTileRows);
  const int lane = lane_index();
  const uint32_t input_row = shared_address(input + min(lane % 8, op.in.rows - 1) * layout.input_cols +
                                            warp_index() * kWarpCols + lane / 8 * kPack);

  int stage = 0;
  int turn = 0;
  for (Tile tile(op, tiling); tile.exists(); tile.advance(), turn ^= 1) {
    const float bias = element_or(op.bias, tile.weight_row(lane % kTileRows), 0.0F);
    float even[4] = {};
    float odd[4] = {};
    for (int step = 0; step < layout.steps; ++step) {
      const uint32_t weights = ring + stage * kWarpStageBytes;
      await_copies<kStages - 1>();
      __syncwarp();
#pragma unroll
      for (int pack = 0; pack < kWarpPacks; pack += 4) {
        const uint4 x = load_blocks(input_row + step * kStepCols * sizeof(T) + pack * kPackBytes);
        multiply_add<T>(even, load_blocks(weights + swizzled<kWarpPacks>(lane % 16, pack + lane / 16)), x.x, x.y);
        multiply_add<T>(odd, load_blocks(weights + swizzled<kWarpPacks>(lane % 16, pack + 2 + lane / 16)), x.z, x.w);
      }
      __syncwarp();
      reader.copy_next(weights);
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) even[i] += odd[i];
    auto* sums = reinterpret_cast<float*>(shared + layout.sums) + turn * kWarps * op.in.rows * kTileRows;
    finish_tile(op, tile, even, sums, gain, bias);
  }
}

template <typename T>
void launch(Stream& stream, const LinearOp& op) {
  const int blocks = std::min(op.out.cols, stream.device().processors);
  const int tiles = round_up(ceil_div(op.out.cols, most_tile_outputs(op.gated)), blocks);
  const Layout layout = layout_for(op.in);
  stream.launch(few_rows_kernel<T>, {dim3(blocks), kThreads, static_cast<size_t>(layout.bytes)}, op,
                tensor_of(op.weight).row<T>(0), Tiling{tiles, op.out.cols / tiles, op.out.cols % tiles}, layout);
}

}  // namespace

bool suits_few_rows_kernel(const Device& device, const LinearOp& op) {
  return can_stage(device, op, tensor_of(op.weight).dtype, layout_for(op.in));
}

void multiply_few_rows(Stream& stream, const LinearOp& op) {
  if (tensor_of(op.weight).dtype == DType::bf16) {
    launch<bf16>(stream, op);
  } else {
    launch<f16>(stream, op);
  }
}

}  // namespace impasto::cuda
