// LinearOp for a few rows on packed weights, planned as kernels/linear_few_rows.cu is. A tile is a strip, and a gated
// product takes a strip of gate rows and then their up rows.

#include <algorithm>

#include "backend/cuda/kernels/few_rows.cuh"
#include "backend/cuda/packed/codecs.cuh"
#include "backend/cuda/packed/kernels.hpp"

namespace impasto::cuda {
namespace {

using namespace few_rows;

constexpr int kBlockUnits = kWarps * kStepUnits;
constexpr int kPrefetchedSteps = 8;

/// With common group sizes, a block's rings then take a little over a third of an H100's processor.
template <typename Codec>
constexpr int kStages = Codec::kMostUnitBytes <= 768   ? 9
                        : Codec::kMostUnitBytes < 2048 ? 5
                                                       : 4;

/// The strips of one block, in their order.
class Strips {
 public:
  __device__ explicit Strips(const LinearOp& op) : op_(op) {}

  __device__ bool exists() const { return first_output() < op_.out.cols; }
  __device__ void advance(int count = 1) { turn_ += count; }

  __device__ int turn() const { return turn_; }
  __device__ bool awaits_up() const { return op_.gated && turn_ % 2 == 0; }
  __device__ int first_output() const {
    return static_cast<int>(blockIdx.x + (turn_ >> gated()) * gridDim.x) * kStripRows;
  }
  __device__ int first_row() const { return first_output() + (turn_ & gated()) * op_.out.cols; }

 private:
  __device__ int gated() const { return op_.gated ? 1 : 0; }

  const LinearOp& op_;
  int turn_ = 0;
};

/// Walks one warp's share of the block's strips, and copies a step of it at a time.
template <typename Codec>
class WeightReader {
 public:
  __device__ WeightReader(const LinearOp& op, const Segment& weights, int steps)
      : weights_(weights), strips_(op), steps_(steps) {
    start_strip();
  }

  __device__ void copy_next(uint32_t stage) {
    if (steps_left_ > 0) {
      copy_units<Codec>(weights_, stage, source_, units_left_, policy_);
      source_ += kBlockUnits * weights_.unit_stride;
      units_left_ -= kBlockUnits;
      if (--steps_left_ == 0) {
        strips_.advance();
        start_strip();
      }
    }
    commit_copies();
  }

  /// The block has L2 fetch its next few steps.
  __device__ void prefetch_steps(int count) const {
    if (thread_index() >= count) return;
    const int step = steps_ - steps_left_ + thread_index();
    Strips strips = strips_;
    strips.advance(step / steps_);
    const int unit = step % steps_ * kBlockUnits;
    if (!strips.exists()) return;
    prefetch_run(weights_.unit(strips.first_row() / kStripRows, 0) + unit * weights_.unit_bytes,
                 min(kBlockUnits, weights_.units() - unit) * weights_.unit_bytes);
  }

 private:
  __device__ void start_strip() {
    const int unit = warp_index() * kStepUnits;
    source_ = lane_source(weights_, strips_.first_row() / kStripRows) + unit * weights_.unit_stride;
    units_left_ = weights_.units() - unit;
    steps_left_ = strips_.exists() ? steps_ : 0;
  }

  const Segment& weights_;
  Strips strips_;
  int steps_;
  uint64_t policy_ = evict_first_policy();
  const std::byte* source_;
  int units_left_;
  int steps_left_;
};

__device__ void prefetch_factors(const LinearOp& op, const Segment& weights) {
  Strips strips(op);
  strips.advance(thread_index() / 2);
  if (weights.factors != nullptr && strips.exists())
    prefetch(weights.factors + strips.first_row() + thread_index() % 2 * 8);
}

/// Finishes the norm of the staged rows, and applies round_input() to them. Ends with a barrier.
template <typename T>
__device__ void round_staged(const LinearOp& op, const Layout& layout, Scheme scheme, T* staged, const float* squares,
                             float* greatest_of_warp) {
  const int warps = warps_per_input_row(op.in.rows);
  const int row = warp_index() / warps;
  const float gain = norm_gain(op, squares, row);
  staged += row * layout.input_cols;
  const int first = (warp_index() % warps * kWarp + lane_index()) * kPack;
  const int end = row < op.in.rows ? round_up(op.in.cols, kWarp * kPack) : 0;
  float greatest = 0;
  if (scheme == Scheme::fp8) {
    for (int col = first; col < end; col += warps * kWarp * kPack) {
      greatest = fmaxf(greatest, greatest_magnitude(load<kPack>(staged + col)));
    }
    greatest = warp_max(greatest);
    if (lane_index() == 0) greatest_of_warp[warp_index()] = greatest;
    __syncthreads();
    for (int i = 0; i < warps; ++i) greatest = fmaxf(greatest, greatest_of_warp[row * warps + i]);
  }
#pragma unroll 1
  for (int col = first; col < end; col += warps * kWarp * kPack) {
    Floats<kPack> x = load<kPack>(staged + col);
#pragma unroll
    for (int i = 0; i < kPack; ++i) x[i] *= gain;
    store(staged + col, round_pack(scheme, x, greatest * gain));
  }
  __syncthreads();
}

template <typename Codec>
__global__ void __launch_bounds__(kThreads, 4)
    few_rows_kernel(const __grid_constant__ LinearOp op, const __grid_constant__ Segment weights, Layout layout,
                    bool rounds_input) {
  using T = typename Codec::Type;
  extern __shared__ __align__(128) std::byte shared[];
  let_next_start();
  if (blockIdx.x == 0) prefetch_vector(op.norm.weight);
  const int stage_bytes = kStepUnits * weights.unit_bytes;
  const int first_stage = warp_index() * kStages<Codec> * stage_bytes;
  const int end_stage = first_stage + kStages<Codec> * stage_bytes;
  WeightReader<Codec> reader(op, weights, layout.steps);
#pragma unroll 1
  for (int stage = first_stage; stage != end_stage; stage += stage_bytes)
    reader.copy_next(shared_address(shared) + stage);
  reader.prefetch_steps(kPrefetchedSteps);
  prefetch_factors(op, weights);
  await_inputs();

  auto* input = reinterpret_cast<T*>(shared + layout.input);
  auto* squares = reinterpret_cast<float*>(shared + layout.squares);
  auto* shared_sums = reinterpret_cast<float*>(shared + layout.sums);
  stage_input(op, layout, input, squares);
  __syncthreads();
  float gain = Codec::kGain;
  if (Codec::kMayRoundInput && rounds_input) {
    round_staged(op, layout, weights.format.scheme, input, squares, shared_sums);
  } else {
    gain *= norm_gain(op, squares, thread_index() / kTileRows);
  }
  const int lane = lane_index();
  input +=
      min(lane / 4, op.in.rows - 1) * layout.input_cols + warp_index() * kStepUnits * kUnitCols + lane % 4 * kLaneCols;

  int stage = first_stage;
  float gate = 0;
  for (Strips strips(op); strips.exists(); strips.advance()) {
    const int weight_row = min(strips.first_row() + lane % kStripRows, weights.rows - 1);
    const float bias = element_or(op.bias, weight_row, 0.0F);
    const float factor = weights.factors != nullptr ? weights.factors[weight_row] : 1;
    float sums[kStepUnits][4] = {};
#pragma unroll 1
    for (int step = 0; step < layout.steps; ++step) {
      await_copies<kStages<Codec> - 1>();
      __syncwarp();
      const auto* in = reinterpret_cast<const uint4*>(input + step * kBlockUnits * kUnitCols);
#pragma unroll
      for (int unit = 0; unit < kStepUnits; ++unit) {
        const UnitFragments fragments = decode_unit<Codec>(weights, shared + stage + unit * weights.unit_bytes);
#pragma unroll
        for (int half = 0; half < 2; ++half)
          multiply_half<T>(sums[unit], fragments, half, in[unit * kUnitCols / kPack + half]);
      }
      __syncwarp();
      reader.copy_next(shared_address(shared) + stage);
      stage = stage + stage_bytes == end_stage ? first_stage : stage + stage_bytes;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[0][i] += sums[1][i];
    float* sums_of_turn = shared_sums + strips.turn() % 2 * kWarps * op.in.rows * kTileRows;
    share_sums(op, sums[0], sums_of_turn);
    if (!finishes_outputs(op)) continue;
    const float y = add_shared_sums(op, sums_of_turn) * gain * factor + bias;
    const int output = strips.first_output() + lane % kStripRows;
    if (strips.awaits_up()) {
      gate = y;
    } else if (output < op.out.cols) {
      write_output(op, output, op.gated ? gate : y, y);
    }
  }
}

Layout layout_for(DType dtype, const Tensor& in, const Segment& weights) {
  const int stages = with_codec(dtype, weights, []<typename Codec>(Codec) { return kStages<Codec>; });
  return {in, kBlockUnits * kUnitCols, stages * kBlockUnits * weights.unit_bytes};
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
  const Layout layout = layout_for(dtype, op.in, weights);
  stream.launch(with_codec(dtype, weights, []<typename Codec>(Codec) { return few_rows_kernel<Codec>; }),
                {dim3(blocks), kThreads, static_cast<size_t>(layout.bytes)}, op, weights, layout, rounds_input);
}

}  // namespace impasto::cuda
