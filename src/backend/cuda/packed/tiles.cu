// Products of packed weights and up to 64 rows at a time, for experts and for batches of moderate size.
//
// A block takes one batch of rows and one tile of weight rows, and streams both through a ring in shared memory, which
// is deeper for a small batch. The weights are the tensor cores' long operand, so the work grows by 8 rows at a time.
//
// A tile has two halves: gate rows and their up rows, or else simply twice as many outputs. A warp decodes a strip of
// each.

#include <algorithm>

#include "backend/cuda/kernels/experts.cuh"
#include "backend/cuda/kernels/finish_linear.cuh"
#include "backend/cuda/packed/codecs.cuh"
#include "backend/cuda/packed/kernels.hpp"

namespace impasto::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kHalfRows = kWarps * kStripRows;
constexpr int kBlockRows = 8;
constexpr int kRowBlocks = kBatchChoices / kBlockRows;
constexpr int kMostStages = 6;

constexpr int kStepCols = kStepUnits * kUnitCols;
constexpr int kStepPacks = kStepCols / kPack;
constexpr int kRowsPerTurn = kThreads / kStepPacks;
// Both are padded to spread their rows over the banks.
constexpr int kInputRowBytes = (kStepPacks + 1) * kPackBytes;
constexpr int kSumsRowFloats = 2 * kHalfRows + 4;

struct TiledProduct {
  LinearOp op;
  Segment weights;
  SortedChoices sorted;  ///< Without choices, the batches are simply the input's rows.
  int choices_per_row;
  int split_steps;
  int ring_bytes;
};

constexpr int tile_outputs(const LinearOp& op) { return op.gated ? kHalfRows : 2 * kHalfRows; }
constexpr int half_bytes(const Segment& weights) { return kWarps * kStepUnits * weights.unit_bytes; }
constexpr int stage_bytes_for(const Segment& weights, int rows) {
  return 2 * half_bytes(weights) + round_up(rows, kBlockRows) * kInputRowBytes;
}

/// What one block works on.
class Task {
 public:
  __device__ explicit Task(const TiledProduct& product) : product_(product) {
    // Blocks that start together share the larger of their operands.
    const unsigned tiles = gridDim.x / product.sorted.batch_count;
    batch_ = is_grouped() ? blockIdx.x / tiles : blockIdx.x % product.sorted.batch_count;
    first_output_ =
        (is_grouped() ? blockIdx.x % tiles : blockIdx.x / product.sorted.batch_count) * tile_outputs(product.op);
  }

  __device__ bool is_grouped() const { return product_.sorted.choices != nullptr; }
  __device__ int first_output() const { return first_output_; }
  __device__ int first_step() const { return static_cast<int>(blockIdx.y) * product_.split_steps; }
  __device__ int steps() const {
    return min(product_.split_steps, ceil_div(product_.weights.cols, kStepCols) - first_step());
  }

  __device__ ExpertBatch batch() const {
    if (is_grouped()) return product_.sorted.batches[batch_];
    return {0, min(kBatchChoices, product_.op.in.rows - batch_ * kBatchChoices)};
  }

  /// The row of the output, in the first split, for a place in the batch.
  __device__ int row(int place) const {
    const int index = batch_ * kBatchChoices + place;
    return is_grouped() ? product_.sorted.choices[index] : index;
  }

  /// The warp's strip in one half of the tile, or -1.
  __device__ int strip(int expert, int half) const {
    const LinearOp& op = product_.op;
    const int output = first_output_ + warp_index() * kStripRows + (op.gated ? 0 : half * kHalfRows);
    return output < op.out.cols ? ((op.gated ? 2 * expert + half : expert) * op.out.cols + output) / kStripRows : -1;
  }

 private:
  const TiledProduct& product_;
  int batch_;
  int first_output_;
};

/// One thread's share of the copies into the ring. Rows past the batch are left as they are: what they hold reaches
/// only sums that are not written.
template <typename Codec>
class StepReader {
 public:
  __device__ StepReader(const TiledProduct& product, const Task& task, const ExpertBatch& batch)
      : product_(product),
        step_(task.first_step()),
        end_(step_ + task.steps()),
        rows_(batch.count - thread_index() / kStepPacks) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int strip = task.strip(batch.expert, half);
      sources_[half] = lane_source(product.weights, max(strip, 0));
      units_[half] = strip < 0 ? 0 : product.weights.units();
    }
#pragma unroll
    for (int i = 0; i < kBatchChoices / kRowsPerTurn; ++i) {
      const auto row = static_cast<unsigned>(task.row(i * kRowsPerTurn + thread_index() / kStepPacks));
      in_offsets_[i] = row / product.choices_per_row * product.op.in.stride;
    }
  }

  __device__ void copy_next(uint32_t stage) {
    if (step_ < end_) {
      const Segment& weights = product_.weights;
      const int unit = step_ * kStepUnits;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        copy_units<Codec>(weights, stage + half * half_bytes(weights) + warp_index() * kStepUnits * weights.unit_bytes,
                          sources_[half] + unit * weights.unit_stride, units_[half] - unit, policy_);
      }
      copy_input(stage + 2 * half_bytes(weights));
      ++step_;
    }
    commit_copies();
  }

 private:
  __device__ void copy_input(uint32_t target) const {
    const Tensor& in = product_.op.in;
    const int col = step_ * kStepCols + thread_index() % kStepPacks * kPack;
    const auto* source = static_cast<const typename Codec::Type*>(in.data) + (col < in.cols ? col : 0);
    target += thread_index() / kStepPacks * kInputRowBytes + thread_index() % kStepPacks * kPackBytes;
#pragma unroll
    for (int row = 0; row < kBatchChoices; row += kRowsPerTurn) {
      if (row < rows_)
        copy_async(target + row * kInputRowBytes, source + in_offsets_[row / kRowsPerTurn], col < in.cols);
    }
  }

  const TiledProduct& product_;
  int step_;
  int end_;
  int rows_;  ///< That are left from the thread's first on.
  uint64_t policy_ = evict_first_policy();
  const std::byte* sources_[2];
  int units_[2];
  unsigned in_offsets_[kBatchChoices / kRowsPerTurn];
};

template <int kMost>
__device__ void await_all_but(int pending) {
  if (kMost == 0 || pending == kMost) {
    await_copies<kMost>();
  } else {
    await_all_but<std::max(kMost - 1, 0)>(pending);
  }
}

/// [block of 8 rows][half].
using Sums = float[kRowBlocks][2][4];

/// Several blocks together give the tensor cores work that does not wait for their last result.
template <typename T, int kCount>
__device__ void multiply_blocks(Sums& sums, const UnitFragments (&weights)[2], const std::byte* in, int first) {
#pragma unroll
  for (int part = 0; part < 2; ++part) {
#pragma unroll
    for (int block = first; block < first + kCount; ++block) {
      const uint4 x = reinterpret_cast<const uint4*>(in + block * kBlockRows * kInputRowBytes)[part];
#pragma unroll
      for (int half = 0; half < 2; ++half) multiply_half<T>(sums[block][half], weights[half], part, x);
    }
  }
}

template <typename Codec>
__device__ void multiply_step(Sums& sums, const Segment& weights, const std::byte* stage, int rows) {
  using T = typename Codec::Type;
  const std::byte* unit = stage + warp_index() * kStepUnits * weights.unit_bytes;
  const std::byte* in =
      stage + 2 * half_bytes(weights) + lane_index() / 4 * kInputRowBytes + lane_index() % 4 * kLaneCols * sizeof(T);
#pragma unroll 1
  for (int i = 0; i < kStepUnits; ++i, unit += weights.unit_bytes, in += kUnitCols * sizeof(T)) {
    const UnitFragments fragments[] = {decode_unit<Codec>(weights, unit),
                                       decode_unit<Codec>(weights, unit + half_bytes(weights))};
#pragma unroll
    for (int block = 0; block < kRowBlocks; block += 2) {
      if (rows > (block + 1) * kBlockRows) {
        multiply_blocks<T, 2>(sums, fragments, in, block);
      } else {
        if (rows > block * kBlockRows) multiply_blocks<T, 1>(sums, fragments, in, block);
        break;
      }
    }
  }
}

/// The sums pass through shared memory, [row][half][output], so that a thread gets whole packs of outputs.
__device__ void share_sums(const Sums& sums, const float (&factors)[2][2], int rows, float* shared) {
  shared += lane_index() % 4 * 2 * kSumsRowFloats + warp_index() * kStripRows + lane_index() / 4;
#pragma unroll
  for (int block = 0; block < kRowBlocks; ++block) {
    if (block * kBlockRows >= rows) break;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int half = i / 4;
      const int lower = i % 4 / 2;
      shared[(block * kBlockRows + i % 2) * kSumsRowFloats + half * kHalfRows + lower * 8] =
          sums[block][half][i % 4] * factors[half][lower];
    }
  }
}

__device__ void write_outputs(const LinearOp& op, const Task& task, int rows, const float* shared) {
  const int row_packs = tile_outputs(op) / kPack;
  const int col = thread_index() % row_packs * kPack;
  if (task.first_output() + col >= op.out.cols) return;
#pragma unroll 1
  for (int place = thread_index() / row_packs; place < rows; place += kThreads / row_packs) {
    const float* sums = shared + place * kSumsRowFloats + col;
    const Floats<kPack> up = op.gated ? load<kPack>(sums + kHalfRows) : load_or<kPack>({}, 0, 0, 1);
    finish_outputs(op, task.row(place) + static_cast<int>(blockIdx.y) * op.in.rows, task.first_output() + col,
                   load<kPack>(sums), up);
  }
}

/// Without experts, the weights are known before the kernel ahead has finished.
__device__ void prefetch_weights(const Task& task, const Segment& weights) {
  constexpr int kMostUnits = 16;
  const int strip = task.strip(0, lane_index());
  if (task.is_grouped() || lane_index() >= 2 || strip < 0) return;
  const int unit = task.first_step() * kStepUnits;
  const int count = min(min(task.steps() * kStepUnits, weights.units() - unit), kMostUnits);
  prefetch_run(weights.unit(strip, 0) + unit * weights.unit_bytes, count * weights.unit_bytes);
}

template <typename Codec>
__global__ void __launch_bounds__(kThreads, 3) tiles_kernel(const __grid_constant__ TiledProduct product) {
  extern __shared__ __align__(128) std::byte shared[];
  const Segment& weights = product.weights;
  const Task task(product);
  let_next_start();
  prefetch_weights(task, weights);
  await_inputs();
  const ExpertBatch batch = task.batch();
  StepReader<Codec> reader(product, task, batch);
  if (batch.count == 0) return;

  const int stage_bytes = stage_bytes_for(weights, batch.count);
  const int stages = min(product.ring_bytes / stage_bytes, kMostStages);
  const int last_stage = (stages - 1) * stage_bytes;
  int stage = 0;
#pragma unroll 1
  for (; stage != last_stage; stage += stage_bytes) reader.copy_next(shared_address(shared) + stage);

  float factors[2][2];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = max(task.strip(batch.expert, i / 2), 0) * kStripRows + i % 2 * 8 + lane_index() / 4;
    factors[i / 2][i % 2] = Codec::kGain * (weights.factors != nullptr ? weights.factors[row] : 1);
  }

  Sums sums = {};
#pragma unroll 1
  for (int step = task.steps(); step > 0; --step) {
    await_all_but<kMostStages - 2>(stages - 2);
    __syncthreads();
    reader.copy_next(shared_address(shared) + stage);
    stage = stage == last_stage ? 0 : stage + stage_bytes;
    multiply_step<Codec>(sums, weights, shared + stage, batch.count);
  }

  __syncthreads();
  share_sums(sums, factors, batch.count, reinterpret_cast<float*>(shared));
  __syncthreads();
  write_outputs(product.op, task, batch.count, reinterpret_cast<const float*>(shared));
}

void launch(Stream& stream, TiledProduct product, int splits) {
  constexpr int kRingBytes = 75 << 10;  // A third of an H100's processor.
  const LinearOp& op = product.op;
  product.split_steps = ceil_div(ceil_div(op.in.cols, kStepCols), splits);
  product.ring_bytes = std::max(kRingBytes, 2 * stage_bytes_for(product.weights, kBatchChoices));
  const dim3 blocks(product.sorted.batch_count * ceil_div(op.out.cols, tile_outputs(op)), splits);
  stream.launch(with_codec(op.in.dtype, product.weights, []<typename Codec>(Codec) { return tiles_kernel<Codec>; }),
                {blocks, kThreads, static_cast<size_t>(product.ring_bytes)}, product);
}

}  // namespace

bool tiles_can_finish(const LinearOp& op) {
  return all_packed(op.bias, op.out) && (!op.gated || op.out.cols % kStripRows == 0);
}

int splits_for(const Device& device, int rows, const Segment& weights) {
  constexpr int kLeastSteps = 2;
  const int blocks = ceil_div(rows, kBatchChoices) * ceil_div(weights.rows, 2 * kHalfRows);
  const int steps = ceil_div(weights.cols, kStepCols);
  const int wanted = std::max(2 * device.processors / blocks, 1);
  return ceil_div(steps, std::max(ceil_div(steps, wanted), kLeastSteps));
}

void multiply_tiles(Stream& stream, const LinearOp& op, const Segment& weights, int splits) {
  launch(stream, {op, weights, {.batch_count = ceil_div(op.in.rows, kBatchChoices)}, 1}, splits);
}

void multiply_tiles(Stream& stream, const LinearOp& op, const Segment& weights, const SortedChoices& sorted) {
  launch(stream, {op, weights, sorted, op.out.rows / op.in.rows}, 1);
}

}  // namespace impasto::cuda
