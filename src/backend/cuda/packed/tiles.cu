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

constexpr int kStepCols = kStepUnits * kUnitCols;
constexpr int kStepPacks = kStepCols / kPack;

// Both are padded to spread their rows over the banks.
constexpr int kInputRowBytes = (kStepPacks + 1) * kPackBytes;
constexpr int kSumsRowFloats = 2 * kHalfRows + 4;

struct TiledProduct {
  LinearOp op;
  Segment weights;
  SortedChoices sorted;  ///< Without choices, the batches are simply the input's rows.
  int choices_per_row;
  int split_steps;
};

constexpr int tile_outputs(const LinearOp& op) { return op.gated ? kHalfRows : 2 * kHalfRows; }

/// The ring of a batch that has this many blocks of rows.
template <typename Codec, int kBlocks>
struct RingShape {
  static constexpr int kBudget = 76400;  // A third of an H100's processor.
  static constexpr int kWarpBytes = kStepUnits * Codec::kMostUnitBytes;
  static constexpr int kHalfBytes = kWarps * kWarpBytes;
  static constexpr int kStageBytes = 2 * kHalfBytes + kBlocks * kBlockRows * kInputRowBytes;
  static constexpr int kStages = std::max(kBudget / kStageBytes, 2);
  static constexpr int kBytes = kStages * kStageBytes;
};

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

  /// The warp's strip in one half of the tile. Past the last output any will do.
  __device__ int strip(int expert, int half) const {
    const LinearOp& op = product_.op;
    const int output = first_output_ + warp_index() * kStripRows + (op.gated ? 0 : half * kHalfRows);
    return output < op.out.cols ? ((op.gated ? 2 * expert + half : expert) * op.out.cols + output) / kStripRows : 0;
  }

 private:
  const TiledProduct& product_;
  int batch_;
  int first_output_;
};

/// One thread's share of the copies into the ring. Rows past the batch are left as they are: what they hold reaches
/// only sums that are not written.
template <typename Codec, int kBlocks>
class StepReader {
 public:
  using T = typename Codec::Type;
  using Shape = RingShape<Codec, kBlocks>;

  __device__ StepReader(const TiledProduct& product, const Task& task, const ExpertBatch& batch, const int* rows,
                        uint32_t ring)
      : weights_(product.weights),
        sources_{{weights_, task.strip(batch.expert, 0), task.first_step() * kStepUnits},
                 {weights_, task.strip(batch.expert, 1), task.first_step() * kStepUnits}},
        weights_target_(ring + warp_index() * Shape::kWarpBytes + lane_index() * kPackBytes),
        input_target_(ring + 2 * Shape::kHalfBytes + thread_index() / kStepPacks * kInputRowBytes +
                      thread_index() % kStepPacks * kPackBytes),
        ring_end_(ring + Shape::kBytes),
        steps_left_(task.steps()),
        rows_left_(batch.count - thread_index() / kStepPacks) {
    const Tensor& in = product.op.in;
    const int col = task.first_step() * kStepCols + thread_index() % kStepPacks * kPack;
    cols_left_ = in.cols - col;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const auto row = static_cast<unsigned>(rows[block * kBlockRows + thread_index() / kStepPacks]);
      inputs_[block] = address<T>(in, static_cast<int>(row / product.choices_per_row), col);
    }
  }

  __device__ void copy_next() {
    if (steps_left_ > 0) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        sources_[half].copy(weights_, weights_target_ + half * Shape::kHalfBytes, policy_);
        sources_[half].advance(kStepUnits * weights_.unit_stride);
      }
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        if (block * kBlockRows < rows_left_) {
          copy_async(input_target_ + block * kBlockRows * kInputRowBytes, inputs_[block], cols_left_ > 0);
        }
        inputs_[block] += kStepCols;
      }
      const int jump = Shape::kStageBytes - (weights_target_ + Shape::kStageBytes < ring_end_ ? 0 : Shape::kBytes);
      weights_target_ += jump;
      input_target_ += jump;
      cols_left_ -= kStepCols;
      --steps_left_;
    }
    commit_copies();
  }

 private:
  static_assert(kThreads / kStepPacks == kBlockRows, "a thread copies one pack of each block of rows");

  const Segment& weights_;
  UnitSource<Codec> sources_[2];
  const T* inputs_[kBlocks];
  uint64_t policy_ = evict_first_policy();
  // A thread carries its own targets along. Where the stage is added to them, ptxas 13.0 makes copies with a cache
  // policy into illegal instructions.
  uint32_t weights_target_;
  uint32_t input_target_;
  uint32_t ring_end_;
  int steps_left_;
  int rows_left_;  ///< From the thread's first on.
  int cols_left_;
};

/// [block of 8 rows][half].
template <int kBlocks>
using Sums = float[kBlocks][2][4];

template <typename Codec, int kBlocks>
__device__ void multiply_step(Sums<kBlocks>& sums, const Segment& weights, const std::byte* stage) {
  using T = typename Codec::Type;
  using Shape = RingShape<Codec, kBlocks>;
  const std::byte* unit = stage + warp_index() * Shape::kWarpBytes;
  const std::byte* in =
      stage + 2 * Shape::kHalfBytes + lane_index() / 4 * kInputRowBytes + lane_index() % 4 * kLaneCols * sizeof(T);
#pragma unroll 1
  for (int i = 0; i < kStepUnits; ++i, unit += weights.unit_bytes, in += kUnitCols * sizeof(T)) {
    const UnitFragments fragments[] = {decode_unit<Codec>(weights, unit),
                                       decode_unit<Codec>(weights, unit + Shape::kHalfBytes)};
#pragma unroll
    for (int part = 0; part < 2; ++part) {
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const uint4 x = reinterpret_cast<const uint4*>(in + block * kBlockRows * kInputRowBytes)[part];
#pragma unroll
        for (int half = 0; half < 2; ++half) multiply_half<T>(sums[block][half], fragments[half], part, x);
      }
    }
  }
}

/// The sums pass through shared memory, [row][half][output], so that a thread gets whole packs of outputs.
template <int kBlocks>
__device__ void share_sums(const Sums<kBlocks>& sums, const float (&factors)[2][2], float* shared) {
  shared += lane_index() % 4 * 2 * kSumsRowFloats + warp_index() * kStripRows + lane_index() / 4;
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int half = i / 4;
      const int lower = i % 4 / 2;
      shared[(block * kBlockRows + i % 2) * kSumsRowFloats + half * kHalfRows + lower * 8] =
          sums[block][half][i % 4] * factors[half][lower];
    }
  }
}

__device__ void write_outputs(const LinearOp& op, const Task& task, const int* rows, int count, const float* shared) {
  const int row_packs = tile_outputs(op) / kPack;
  const int col = thread_index() % row_packs * kPack;
  if (task.first_output() + col >= op.out.cols) return;
#pragma unroll 1
  for (int place = thread_index() / row_packs; place < count; place += kThreads / row_packs) {
    const float* sums = shared + place * kSumsRowFloats + col;
    const Floats<kPack> up = op.gated ? load<kPack>(sums + kHalfRows) : load_or<kPack>({}, 0, 0, 1);
    finish_outputs(op, rows[place] + static_cast<int>(blockIdx.y) * op.in.rows, task.first_output() + col,
                   load<kPack>(sums), up);
  }
}

/// Without experts, the weights are known before the kernel ahead has finished.
__device__ void prefetch_weights(const Task& task, const Segment& weights) {
  constexpr int kMostUnits = 16;
  const int strip = task.strip(0, lane_index());
  if (task.is_grouped() || lane_index() >= 2) return;
  const int unit = task.first_step() * kStepUnits;
  const int count = min(min(task.steps() * kStepUnits, weights.units() - unit), kMostUnits);
  prefetch_run(weights.unit(strip, 0) + unit * weights.unit_bytes, count * weights.unit_bytes);
}

/// Leaves the batch's sums in shared memory. Batches are rounded up to one of a few sizes, each with its own code.
template <typename Codec, int kBlocks>
__device__ void multiply_batch(const TiledProduct& product, const Task& task, const ExpertBatch& batch, const int* rows,
                               std::byte* shared) {
  using Shape = RingShape<Codec, kBlocks>;
  constexpr int kLastStage = Shape::kBytes - Shape::kStageBytes;
  const Segment& weights = product.weights;
  StepReader<Codec, kBlocks> reader(product, task, batch, rows, shared_address(shared));
#pragma unroll 1
  for (int i = 1; i < Shape::kStages; ++i) reader.copy_next();

  float factors[2][2];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = task.strip(batch.expert, i / 2) * kStripRows + i % 2 * 8 + lane_index() / 4;
    factors[i / 2][i % 2] = Codec::kGain * (weights.factors != nullptr ? weights.factors[row] : 1);
  }

  Sums<kBlocks> sums = {};
  int stage = kLastStage;
#pragma unroll 1
  for (int step = task.steps(); step > 0; --step) {
    await_copies<Shape::kStages - 2>();
    __syncthreads();
    reader.copy_next();
    stage = stage == kLastStage ? 0 : stage + Shape::kStageBytes;
    multiply_step<Codec, kBlocks>(sums, weights, shared + stage);
  }
  __syncthreads();
  share_sums<kBlocks>(sums, factors, reinterpret_cast<float*>(shared));
}

template <typename Codec>
__global__ void __launch_bounds__(kThreads, 3) tiles_kernel(const __grid_constant__ TiledProduct product) {
  extern __shared__ __align__(128) std::byte shared[];
  __shared__ int rows[kBatchChoices];
  const Task task(product);
  let_next_start();
  prefetch_weights(task, product.weights);
  await_inputs();
  const ExpertBatch batch = task.batch();
  if (thread_index() < kBatchChoices) rows[thread_index()] = task.row(thread_index());
  if (batch.count == 0) return;
  __syncthreads();

  if (batch.count <= kBatchChoices / 4) {
    multiply_batch<Codec, kRowBlocks / 4>(product, task, batch, rows, shared);
  } else if (batch.count <= kBatchChoices / 2) {
    multiply_batch<Codec, kRowBlocks / 2>(product, task, batch, rows, shared);
  } else {
    multiply_batch<Codec, kRowBlocks>(product, task, batch, rows, shared);
  }
  __syncthreads();
  write_outputs(product.op, task, rows, batch.count, reinterpret_cast<const float*>(shared));
}

void launch(Stream& stream, TiledProduct product, int splits) {
  const LinearOp& op = product.op;
  product.split_steps = ceil_div(ceil_div(op.in.cols, kStepCols), splits);
  const dim3 blocks(product.sorted.batch_count * ceil_div(op.out.cols, tile_outputs(op)), splits);
  with_codec(op.in.dtype, product.weights, [&]<typename Codec>(Codec) {
    constexpr size_t kBytes =
        std::max({RingShape<Codec, kRowBlocks / 4>::kBytes, RingShape<Codec, kRowBlocks / 2>::kBytes,
                  RingShape<Codec, kRowBlocks>::kBytes});
    stream.launch(tiles_kernel<Codec>, {blocks, kThreads, kBytes}, product);
  });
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
