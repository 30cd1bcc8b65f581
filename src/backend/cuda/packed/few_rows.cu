// LinearOp for a few rows on packed weights, planned as kernels/linear_few_rows.cu is. A tile is a strip, and a gated
// product takes a strip of gate rows and then their up rows.
//
// Much of a product is in shared memory by the time its input comes, so what counts is how soon it is done after that.
// The warps therefore meet only once for a whole round of strips.

#include <algorithm>
#include <bit>
#include <utility>

#include "backend/cuda/kernels/few_rows.cuh"
#include "backend/cuda/packed/codecs.cuh"
#include "backend/cuda/packed/kernels.hpp"

namespace impasto::cuda {
namespace {

using namespace few_rows;

constexpr int kBlockUnits = kWarps * kStepUnits;
constexpr int kWarpCols = kStepUnits * kUnitCols;
constexpr int kStepCols = kWarps * kWarpCols;
constexpr int kPrefetchedSteps = 3;
/// The pairs of an input row and a strip in a round. Each row of each gets a thread to finish it.
constexpr int kSlots = kThreads / kStripRows;

/// With common group sizes, a block's rings then take a little over a third of an H100's processor.
template <typename Codec>
constexpr int kStages = Codec::kMostUnitBytes <= 768   ? 9
                        : Codec::kMostUnitBytes < 2048 ? 5
                                                       : 4;

struct Plan {
  Layout layout;
  int round_shift;  ///< A round has 2^round_shift strips.
  bool rounds_input;
};

/// The strips of one block, which it takes in turns.
class Strips {
 public:
  __device__ explicit Strips(const LinearOp& op)
      : outputs_(op.out.cols),
        gated_(op.gated ? 1 : 0),
        turns_(ceil_div(ceil_div(op.out.cols, kStripRows) - blockIdx.x, gridDim.x) << gated_) {}

  __device__ int turns() const { return turns_; }
  __device__ bool is_up(int turn) const { return (turn & gated_) != 0; }
  __device__ int first_output(int turn) const {
    return static_cast<int>(blockIdx.x + (turn >> gated_) * gridDim.x) * kStripRows;
  }
  __device__ int first_row(int turn) const { return first_output(turn) + (is_up(turn) ? outputs_ : 0); }
  __device__ int strip(int turn) const { return first_row(turn) / kStripRows; }

 private:
  int outputs_;
  int gated_;
  int turns_;
};

/// Walks one warp's share of the block's strips, and copies a step of it at a time.
template <typename Codec>
class WeightReader {
 public:
  __device__ WeightReader(const Segment& weights, const Strips& strips, int steps)
      : weights_(weights),
        source_(weights, strips.strip(0), warp_index() * kStepUnits),
        steps_(steps),
        steps_left_(steps),
        copies_left_(steps * strips.turns()) {
    for (int turn = 0; turn < 2; ++turn) {
      jumps_[turn] = (strips.strip(turn + 1) - strips.strip(turn)) * weights.strip_bytes() - steps * stride();
    }
  }

  __device__ void copy_next(uint32_t stage) {
    if (copies_left_ > 0) {
      --copies_left_;
      source_.copy(weights_, stage + lane_index() * kPackBytes, policy_);
      source_.advance(stride());
      if (--steps_left_ == 0) {
        steps_left_ = steps_;
        source_.advance(jumps_[0]);
        jumps_[0] = std::exchange(jumps_[1], jumps_[0]);
      }
    }
    commit_copies();
  }

 private:
  __device__ int stride() const { return kBlockUnits * weights_.unit_stride; }

  const Segment& weights_;
  UnitSource<Codec> source_;
  uint64_t policy_ = evict_first_policy();
  int steps_;
  int steps_left_;
  int copies_left_;
  int64_t jumps_[2];  ///< From the end of this strip to the next, and from the end of that.
};

/// One warp's ring of steps, and the products that drain it.
template <typename Codec>
class Ring {
 public:
  using T = typename Codec::Type;

  __device__ Ring(const Segment& weights, const Strips& strips, const std::byte* shared)
      : weights_(weights),
        steps_(ceil_div(weights.units() - warp_index() * kStepUnits, kBlockUnits)),
        reader_(weights, strips, steps_),
        first_(shared + warp_index() * kStages<Codec> * stage_bytes()),
        end_(first_ + kStages<Codec> * stage_bytes()),
        stage_(first_) {
#pragma unroll 1
    for (const std::byte* stage = first_; stage != end_; stage += stage_bytes()) {
#if __CUDA_ARCH__ >= 900
      // The kernel ahead is still running, and a long queue of copies would hold up its every access.
      await_copies<Codec::kMostUnitBytes <= 768 ? 1 : 0>();
#endif
      reader_.copy_next(shared_address(stage));
    }
  }

  /// The warp's share of the next strip. `input` is the lane's part of the first unit.
  __device__ void multiply_strip(const T* input, float (&sums)[kStepUnits][4]) {
#pragma unroll 1
    for (int step = 0; step < steps_; ++step, input += kStepCols) {
      await_copies<kStages<Codec> - 1>();
      __syncwarp();
      UnitFragments fragments[kStepUnits];
#pragma unroll
      for (int unit = 0; unit < kStepUnits; ++unit)
        fragments[unit] = decode_unit<Codec>(weights_, stage_ + unit * weights_.unit_bytes);
#pragma unroll
      for (int i = 0; i < 2 * kStepUnits; ++i) {
        const int unit = i % kStepUnits;
        const int half = i / kStepUnits;
        multiply_half<T>(sums[unit], fragments[unit], half,
                         reinterpret_cast<const uint4*>(input + unit * kUnitCols)[half]);
      }
      __syncwarp();
      reader_.copy_next(shared_address(stage_));
      stage_ += stage_bytes();
      if (stage_ == end_) stage_ = first_;
    }
  }

 private:
  __device__ int stage_bytes() const { return kStepUnits * weights_.unit_bytes; }

  const Segment& weights_;
  int steps_;  ///< Of the warp, in a strip.
  WeightReader<Codec> reader_;
  const std::byte* first_;
  const std::byte* end_;
  const std::byte* stage_;
};

/// The block has L2 fetch the steps after those that fill its rings.
__device__ void prefetch_steps(const Segment& weights, const Strips& strips, int steps, int first, int count) {
  const int turn = (first + thread_index()) / steps;
  const int unit = (first + thread_index()) % steps * kBlockUnits;
  if (thread_index() >= count || turn >= strips.turns()) return;
  prefetch_run(weights.unit(strips.strip(turn), 0) + unit * weights.unit_bytes,
               min(kBlockUnits, weights.units() - unit) * weights.unit_bytes);
}

/// Stages the input, and leaves each warp's greatest magnitude.
template <typename T>
__device__ void stage_and_measure(const LinearOp& op, const Layout& layout, T* staged, float* squares,
                                  float* greatest) {
  uint32_t bits = 0;
  stage_input(op, layout, staged, squares, [&](uint4 pack) {
    for (const uint32_t pair : {pack.x, pack.y, pack.z, pack.w}) bits = __vmaxu2(bits, pair & twice(0x7FFF));
  });
  bits = __reduce_max_sync(kAllLanes, max(bits >> 16, bits & 0xFFFF));
  if (lane_index() == 0) greatest[warp_index()] = unpack_pair<T>(bits).x;
}

/// A warp applies round_input() to the staged columns that it multiplies. The norm's gain stays out of them.
template <typename T>
__device__ void round_staged(const LinearOp& op, const Layout& layout, Scheme scheme, T* staged, const float* squares,
                             const float* greatest) {
  constexpr int kWarpPacks = kWarpCols / kPack;
  staged += warp_index() * kWarpCols + lane_index() % kWarpPacks * kPack;
#pragma unroll 1
  for (int row = 0; row < op.in.rows; ++row, staged += layout.input_cols) {
    const float row_greatest = combine_for_row(op.in.rows, row, greatest, [](float a, float b) { return fmaxf(a, b); });
    const float gain = scheme == Scheme::fp8 ? 1 : norm_gain(op, squares, row);  // Its scale can be any number.
#pragma unroll 1
    for (int first = 0; first < layout.steps; first += kWarp / kWarpPacks) {
      const int step = first + lane_index() / kWarpPacks;
      Floats<kPack> x = step < layout.steps ? load<kPack>(staged + step * kStepCols) : Floats<kPack>{};
      x = times(round_pack(scheme, times(x, gain), row_greatest), __fdividef(1, gain));
      if (step < layout.steps) store(staged + step * kStepCols, x);
    }
  }
}

/// The sums are [warp][input row][turn of the round][strip row].
__device__ void keep_sums(const float (&own)[kStepUnits][4], int rows, int round_shift, int turn, float* sums) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = lane_index() % 4 * 2 + i % 2;
    const int slot = (row << round_shift) + turn;
    if (row < rows)
      sums[warp_index() * kThreads + slot * kStripRows + i / 2 * 8 + lane_index() / 4] = own[0][i] + own[1][i];
  }
}

/// A thread's part in finishing a round: thread t has row t % 16 of the strip in slot t / 16.
class Finisher {
 public:
  /// Starts to load what it needs.
  __device__ Finisher(const LinearOp& op, const Segment& weights, const Strips& strips, int round_shift, int first_turn)
      : op_(op), row_(thread_index() / kStripRows >> round_shift) {
    const int turn = first_turn + (thread_index() / kStripRows & ((1 << round_shift) - 1));
    const int offset = thread_index() % kStripRows;
    if (row_ >= op.in.rows || strips.first_output(turn) + offset >= op.out.cols) return;
    if (!strips.is_up(turn)) output_ = strips.first_output(turn) + offset;
    bias_ = element_or(op.bias, strips.first_row(turn) + offset, 0.0F);
    if (weights.factors != nullptr) factor_ = weights.factors[strips.first_row(turn) + offset];
  }

  __device__ void finish(const float* sums, const float* squares, float gain) const {
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) sum += sums[warp * kThreads + thread_index()];
    const float y = sum * gain * norm_gain(op_, squares, row_) * factor_ + bias_;
    const float up = __shfl_down_sync(kAllLanes, y, kStripRows);
    if (output_ >= 0) write_output(op_, row_, output_, y, up);
  }

 private:
  const LinearOp& op_;
  int row_;
  int output_ = -1;
  float bias_ = 0;
  float factor_ = 1;
};

template <typename Codec>
__global__ void __launch_bounds__(kThreads, 3)
    few_rows_kernel(const __grid_constant__ LinearOp op, const __grid_constant__ Segment weights,
                    const __grid_constant__ Plan plan) {
  using T = typename Codec::Type;
  extern __shared__ __align__(128) std::byte shared[];
  const Layout& layout = plan.layout;
  let_next_start();
  if (blockIdx.x == 0) prefetch_vector(op.norm.weight);
  const Strips strips(op);
  Ring<Codec> ring(weights, strips, shared);
  prefetch_steps(weights, strips, layout.steps, kStages<Codec>, kPrefetchedSteps);
  if (weights.factors != nullptr && thread_index() / 2 < strips.turns()) {
    prefetch(weights.factors + strips.first_row(thread_index() / 2) + thread_index() % 2 * kStripRows / 2);
  }
  await_inputs();

  auto* input = reinterpret_cast<T*>(shared + layout.input);
  auto* squares = reinterpret_cast<float*>(shared + layout.squares);
  auto* sums = reinterpret_cast<float*>(shared + layout.sums);
  float* greatest = squares + kWarps;
  if constexpr (Codec::kMayRoundInput) {
    stage_and_measure(op, layout, input, squares, greatest);
  } else {
    stage_input(op, layout, input, squares, [](uint4) {});
  }
  __syncthreads();
  if (Codec::kMayRoundInput && plan.rounds_input)
    round_staged(op, layout, weights.format.scheme, input, squares, greatest);
  input += min(lane_index() / 4, op.in.rows - 1) * layout.input_cols + warp_index() * kWarpCols +
           lane_index() % 4 * kLaneCols;

  for (int first_turn = 0; first_turn < strips.turns(); first_turn += 1 << plan.round_shift) {
    if (first_turn > 0) __syncthreads();
    const Finisher finisher(op, weights, strips, plan.round_shift, first_turn);
    for (int turn = 0; turn < min(1 << plan.round_shift, strips.turns() - first_turn); ++turn) {
      float own[kStepUnits][4] = {};
      ring.multiply_strip(input, own);
      keep_sums(own, op.in.rows, plan.round_shift, turn, sums);
    }
    __syncthreads();
    finisher.finish(sums, squares, Codec::kGain);
  }
}

Layout layout_for(DType dtype, const Tensor& in, const Segment& weights) {
  const int stages = with_codec(dtype, weights, []<typename Codec>(Codec) { return kStages<Codec>; });
  return {in, kStepCols, stages * kBlockUnits * weights.unit_bytes, kSlots};
}

}  // namespace

bool suits_few_rows_kernel(const Device& device, DType dtype, const LinearOp& op, const Segment& weights) {
  return (!op.gated || op.out.cols % kStripRows == 0) &&
         can_stage(device, op, dtype, layout_for(dtype, op.in, weights));
}

void multiply_few_rows(Stream& stream, DType dtype, const LinearOp& op, const Segment& weights, bool rounds_input) {
  // A long product has nothing to gain from leaving room for the next one.
  constexpr int kLongTiles = 16;
  const int processors = stream.device().processors;
  const int tiles = ceil_div(op.out.cols, kStripRows);
  const int blocks = tiles >= kLongTiles * processors ? 2 * processors : std::min(tiles, processors);
  const Plan plan{layout_for(dtype, op.in, weights),
                  std::countr_zero(std::bit_floor(static_cast<unsigned>(kSlots / op.in.rows))), rounds_input};
  stream.launch(with_codec(dtype, weights, []<typename Codec>(Codec) { return few_rows_kernel<Codec>; }),
                {dim3(blocks), kThreads, static_cast<size_t>(plan.layout.bytes)}, op, weights, plan);
}

}  // namespace impasto::cuda
