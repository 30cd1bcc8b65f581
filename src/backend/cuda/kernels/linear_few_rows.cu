// LinearOp for a few rows, where all that counts is that the weights never stop flowing.
//
// A block takes tiles of 16 weight rows, and its warps take turns along them. Each warp streams its own columns through
// its own ring in shared memory, so only the end of a tile needs a barrier. A block takes under half of a processor,
// which lets the next product fill its rings while this one, or an attention between them, still runs. It also takes
// over a third, and there is one block for each processor: otherwise some processors get two blocks of one product.

#include <algorithm>

#include "backend/cuda/kernels/linear.hpp"
#include "backend/cuda/kernels/tensor_core.cuh"
#include "backend/cuda/matrix.hpp"

namespace impasto::cuda {
namespace {

constexpr int kMostRows = 8;
constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
constexpr int kTileRows = 16;
constexpr int kStages = 5;
constexpr int kWarpPacks = 8;
constexpr int kWarpCols = kWarpPacks * kPack;
constexpr int kStepCols = kWarps * kWarpCols;
constexpr int kWarpStageBytes = kTileRows * kWarpPacks * kPackBytes;

/// Where things are in a block's shared memory. The rings come first.
struct Layout {
  int steps;       ///< Per tile.
  int input_cols;  ///< Whole steps, and one pack more to spread the rows over the banks.
  int input;       ///< The input rows, in the weights' type.
  int sums;        ///< [2][warp][input row][tile row], for two tiles in turn.
  int squares;     ///< Per warp, of the input that it staged.
  int bytes;

  explicit Layout(const Tensor& in)
      : steps(ceil_div(in.cols, kStepCols)),
        input_cols(steps * kStepCols + kPack),
        input(kWarps * kStages * kWarpStageBytes),
        sums(input + in.rows * input_cols * 2),
        squares(sums + 2 * kWarps * in.rows * kTileRows * 4),
        bytes(squares + kWarps * 4) {}
};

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

__device__ int warps_per_input_row(int rows) { return rows == 1 ? 8 : rows == 2 ? 4 : rows <= 4 ? 2 : 1; }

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

/// Stages the input times the norm's weight. The norm's other factor is one number per row, and waits for the sums.
template <typename T>
__device__ void stage_input(const LinearOp& op, const Layout& layout, T* staged, float* squares) {
  const int warps = warps_per_input_row(op.in.rows);
  const int row = warp_index() / warps;
  if (row >= op.in.rows) return;
  staged += row * layout.input_cols;
  const int first = (warp_index() % warps * kWarp + lane_index()) * kPack;
  const int stride = warps * kWarp * kPack;
  const int end = layout.steps * kStepCols;

  if (op.in.dtype != DType::f32) {
    constexpr int kBatch = 4;
    for (int start = first; start < end; start += kBatch * stride) {
      uint4 packs[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int col = start + i * stride;
        if (col < op.in.cols) packs[i] = *reinterpret_cast<const uint4*>(address<T>(op.in, row, col));
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (start + i * stride < end) *reinterpret_cast<uint4*>(staged + start + i * stride) = packs[i];
      }
    }
    return;
  }

  constexpr int kBatch = 2;
  float sum = 0;
  for (int start = first; start < end; start += kBatch * stride) {
    Floats<kPack> x[kBatch];
    Floats<kPack> weight[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      x[i] = load_or<kPack>(op.in, row, start + i * stride, 0);
      weight[i] = load_or<kPack>(op.norm.weight, 0, start + i * stride, 1);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        sum += x[i][j] * x[i][j];
        x[i][j] *= weight[i][j];
      }
      if (start + i * stride < end) store(staged + start + i * stride, x[i]);
    }
  }
  sum = warp_sum(sum);
  if (lane_index() == 0) squares[warp_index()] = sum;
}

__device__ float norm_gain(const LinearOp& op, const float* squares, int row) {
  if (!op.norm.enabled || row >= op.in.rows) return 1;
  const int warps = warps_per_input_row(op.in.rows);
  float sum = 0;
  for (int i = 0; i < warps; ++i) sum += squares[row * warps + i];
  return rsqrtf(sum / static_cast<float>(op.in.cols) + op.norm.epsilon);
}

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
  if (row >= rows || tile.is_up(tile_row) || !tile.has(tile_row)) return;
  const int output = tile.weight_row(tile_row);
  if (op.accumulate) {
    atomicAdd(address<float>(op.out, row, output), y);  // Nothing competes; this only saves waiting for a load.
  } else {
    store_one(op.out, row, output, activate(op.activation, y) * (op.gated ? up : 1));
  }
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
  stage_input(op, layout, input, squares);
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
  const Layout layout(op.in);
  stream.launch(few_rows_kernel<T>, {dim3(blocks), kThreads, static_cast<size_t>(layout.bytes)}, op,
                tensor_of(op.weight).row<T>(0), Tiling{tiles, op.out.cols / tiles, op.out.cols % tiles}, layout);
}

}  // namespace

bool suits_few_rows_kernel(const Device& device, const LinearOp& op) {
  const DType dtype = tensor_of(op.weight).dtype;
  if (dtype == DType::f32 || op.in.rows < 1 || op.in.rows > kMostRows) return false;
  // Rows are rounded before they are scaled down, and only bf16 has the range for that.
  if (op.norm.enabled && (dtype != DType::bf16 || op.norm.centered || op.norm.bias)) return false;
  return all_packed(op.in, op.norm.weight) && static_cast<size_t>(Layout(op.in).bytes) <= device.shared_bytes;
}

void multiply_few_rows(Stream& stream, const LinearOp& op) {
  if (tensor_of(op.weight).dtype == DType::bf16) {
    launch<bf16>(stream, op);
  } else {
    launch<f16>(stream, op);
  }
}

}  // namespace impasto::cuda
