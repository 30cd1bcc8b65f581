// One warpgroup of a block copies, and two decode units into registers, which wgmma multiplies by up to 256 input
// rows in shared memory. A tile has 128 weight rows, or for a mixture 128 columns of the table, and a step is 64 deep.

#include <algorithm>
#include <limits>

#include "backend/cuda/hopper/packed_product.hpp"
#include "backend/cuda/hopper/tma.cuh"
#include "backend/cuda/hopper/wgmma.cuh"
#include "backend/cuda/kernels/linear.hpp"
#include "backend/cuda/packed/codecs.cuh"

namespace impasto::cuda {
namespace {

constexpr int kWarps = 8;  ///< That multiply. A step has a unit for each.
constexpr int kCopiers = kWarpgroup / kWarp;
constexpr int kThreads = (kWarps + kCopiers) * kWarp;
constexpr int kTileWidth = kWarps * kStripRows;
constexpr int kMostRows = 256;
constexpr int kMostStages = 12;
constexpr int kChunkRows = 32;  ///< Written at a time.

struct Shared {
  Barrier full[kMostStages];
  Barrier empty[kMostStages];
  /// Goes on to the end of shared memory; this much is the room for aligning. A stage starts with the input's tile.
  alignas(kTileAlignment) std::byte ring[kTileAlignment];
};

struct Work {
  LinearOp op;  ///< With several splits, `out` takes the rows of each in turn.
  Segment weights;
  bool is_mixture = false;
  float scale = 1;
  int tile_rows = 0;
  int splits = 1;
  int stages = 0;

  constexpr int tile_outputs() const { return op.gated ? kTileWidth / 2 : kTileWidth; }
  constexpr int row_tiles() const { return ceil_div(op.in.rows, tile_rows); }
  constexpr int output_tiles() const { return ceil_div(op.out.cols, tile_outputs()); }
  constexpr int tasks() const { return row_tiles() * output_tiles() * splits; }
  constexpr int steps() const { return ceil_div(op.in.cols, kUnitCols); }
  constexpr int input_bytes() const { return tile_rows * kTileRowBytes; }
  constexpr int stage_bytes() const { return input_bytes() + round_up(kWarps * weights.unit_bytes, kTileAlignment); }
};

struct Task {
  int first_row;
  int first_output;
  int split;
  int first_step;
  int steps;

  __device__ Task(const Work& work, int index)
      : first_row(index % work.row_tiles() * work.tile_rows),
        first_output(index / work.row_tiles() % work.output_tiles() * work.tile_outputs()),
        split(index / work.row_tiles() / work.output_tiles()),
        first_step(split * work.steps() / work.splits),
        steps((split + 1) * work.steps() / work.splits - first_step) {}
};

/// The unit for a place in a step. A gated tile has gate and up strips in turn, and a mixture two units of each of four
/// strips. Past the matrix's edge any unit will do: it meets zeros in the input, or reaches no output.
__device__ const std::byte* source_of(const Work& work, const Task& task, int step, int place) {
  const Segment& weights = work.weights;
  int strip =
      task.first_output / kStripRows + (work.op.gated ? place / 2 + place % 2 * work.op.out.cols / kStripRows : place);
  int unit = step;
  if (work.is_mixture) {
    strip = step * (kUnitCols / kStripRows) + place / 2;
    unit = task.first_output / kUnitCols + place % 2;
  }
  return weights.unit(min(strip, weights.strips() - 1), min(unit, weights.units() - 1));
}

/// One thread of each copying warp does this. A single one could not start so many small copies fast enough.
__device__ void produce(const Work& work, const TensorMap& input, Shared& shared, int copier) {
  constexpr int kPlaces = kWarps / kCopiers;
  const int first_place = copier * kPlaces;
  const int unit_bytes = work.weights.unit_bytes;
  if (const Task first(work, blockIdx.x); !work.is_mixture) {
    for (int place = first_place; place < first_place + kPlaces; ++place) {
      prefetch_run(source_of(work, first, first.first_step, place), min(first.steps, kMostStages) * unit_bytes);
    }
  }
  await_inputs();
  RingPosition position;
  for (int index = blockIdx.x; index < work.tasks(); index += gridDim.x) {
    const Task task(work, index);
    for (int step = task.first_step; step < task.first_step + task.steps; ++step, position.advance(work.stages)) {
      Barrier& full = shared.full[position.stage];
      const uint32_t stage = shared_address(shared.ring) + position.stage * work.stage_bytes();
      shared.empty[position.stage].wait(position.parity ^ 1);
      full.arrive_and_expect(kPlaces * unit_bytes + (copier == 0 ? work.input_bytes() : 0));
      if (copier == 0) load_tile(stage, input, step * kUnitCols, task.first_row, full);
#pragma unroll
      for (int i = 0; i < kPlaces; ++i) {
        const int place = first_place + i;
        load_run(stage + work.input_bytes() + place * unit_bytes, source_of(work, task, step, place), unit_bytes, full);
      }
    }
  }
}

/// A warp's 16 weight rows: a strip, or eight gate rows and their up rows.
template <typename Codec>
__device__ UnitFragments decode_rows(const Work& work, const std::byte* units) {
  const int unit_bytes = work.weights.unit_bytes;
  const int row = lane_index() / 4;
  const std::byte* upper = units + (work.op.gated ? warp_index() & ~1 : warp_index()) * unit_bytes;
  const int upper_row = work.op.gated ? row + warp_index() % 2 * 8 : row;
  return decode_halves<Codec>(work.weights, upper, upper_row, work.op.gated ? upper + unit_bytes : upper,
                              work.op.gated ? upper_row : row + 8);
}

__device__ uint32_t transpose_block(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

/// A warp's 16 columns of four strips, transposed. Row r of the fragment's half h is column 4 (r / 2) + 2 h + r % 2.
template <typename Codec>
__device__ UnitFragments decode_columns(const Work& work, const std::byte* units) {
  const int col = warp_index() % 4 * 16 + lane_index() % 4 * 4;
  UnitFragments fragments;
#pragma unroll
  for (int strip = 0; strip < 4; ++strip) {
    const std::byte* unit = units + (2 * strip + warp_index() / 4) * work.weights.unit_bytes;
    uint32_t upper[2];
    uint32_t lower[2];
    Codec::decode(work.weights, unit, lane_index() / 4, col, upper);
    Codec::decode(work.weights, unit, lane_index() / 4 + 8, col, lower);
    fragments.parts[strip] = {transpose_block(upper[0]), transpose_block(upper[1]), transpose_block(lower[0]),
                              transpose_block(lower[1])};
  }
  return fragments;
}

/// The output of the lane's sums in one half of a fragment.
__device__ int output_of(const Work& work, const Task& task, int half) {
  const int row = lane_index() / 4;
  if (work.op.gated) return task.first_output + warp_index() * 8 + row;
  return task.first_output + warp_index() * kStripRows +
         (work.is_mixture ? row / 2 * 4 + half * 2 + row % 2 : half * 8 + row);
}

/// One warpgroup decodes while the other multiplies. Neither decodes during its own products: wgmma reads registers in
/// the background, and the compiler cannot be kept from reusing them.
template <typename Codec, int kRows, bool kIsMixture>
__device__ void multiply_task(const Work& work, int steps, Shared& shared, RingPosition& position,
                              float (&all)[kMostRows / 2]) {
  auto& sums = reinterpret_cast<float (&)[kRows / 2]>(all);
#pragma unroll 1
  for (int step = 0; step < steps; ++step, position.advance(work.stages)) {
    const std::byte* stage = shared.ring + position.stage * work.stage_bytes();
    const std::byte* units = stage + kRows * kTileRowBytes;
    const Operand input = Operand::of_rows(shared_address(stage));
    shared.full[position.stage].wait(position.parity);
    UnitFragments weights = kIsMixture ? decode_columns<Codec>(work, units) : decode_rows<Codec>(work, units);
#pragma unroll
    for (uint4& part : weights.parts)
      asm volatile("" : "+r"(part.x), "+r"(part.y), "+r"(part.z), "+r"(part.w)::"memory");
    begin_products();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Wgmma<typename Codec::Type, kRows>::multiply(sums, weights.parts[i], input + i * kWgmmaDepthBytes, true);
    }
    commit_products();
    await_products<0>();
    pin(sums);
    if (lane_index() == 0) shared.empty[position.stage].arrive();
  }
}

/// What turns one half of a lane's sums into results.
struct Half {
  int output;
  float factor;
  float bias;

  __device__ Half(const Work& work, const Task& task, int half, float gain) : output(output_of(work, task, half)) {
    const int row = min(output, work.op.out.cols - 1) + (work.op.gated ? half * work.op.out.cols : 0);
    factor = gain * work.scale * (work.weights.factors != nullptr ? work.weights.factors[row] : 1);
    bias = element_or(work.op.bias, row, 0.0F);
  }
};

/// Calls write(address, value) for the results of one half, which are in the order of the sums.
template <typename Out, typename Write>
__device__ void write_half(const Tensor& out, int first_row, int rows, int output, const float* y, Write write) {
  Out* target = address<Out>(out, first_row, output);
#pragma unroll
  for (int i = 0; i < kChunkRows / 4; ++i) {
    const int row = i / 2 * 8 + i % 2;
    if (row < rows) write(target + static_cast<int64_t>(row) * out.stride, y[i / 2 * 4 + i % 2]);
  }
}

template <typename T>
__device__ void write_chunk(const LinearOp& op, const Half (&halves)[2], int split, int first_row,
                            float (&y)[kChunkRows / 2]) {
#pragma unroll
  for (int i = 0; i < kChunkRows / 2; ++i) y[i] = y[i] * halves[i / 2 % 2].factor + halves[i / 2 % 2].bias;
  const int row = first_row + lane_index() % 4 * 2;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if ((half == 1 && op.gated) || halves[half].output >= op.out.cols) continue;
    if (op.gated || op.activation != Activation::none) {
#pragma unroll
      for (int i = 0; i < kChunkRows / 4; ++i) {
        const int index = i / 2 * 4 + i % 2;
        y[index + 2 * half] = activate(op.activation, y[index + 2 * half]) * (op.gated ? y[index + 2] : 1);
      }
    }
    const auto write = [&]<typename Out>(auto how, Out /*type*/) {
      write_half<Out>(op.out, split * op.in.rows + row, op.in.rows - row, halves[half].output, y + 2 * half, how);
    };
    if (op.accumulate) {
      write([](float* target, float x) { atomicAdd(target, x); }, float{});  // Nothing competes; this saves a load.
    } else if (op.out.dtype == DType::f32) {
      write([](float* target, float x) { *target = x; }, float{});
    } else {
      write([](T* target, float x) { *target = static_cast<T>(x); }, T{});
    }
  }
}

template <typename Codec>
__device__ void consume(const Work& work, Shared& shared) {
  await_inputs();
  RingPosition position;
  for (int index = blockIdx.x; index < work.tasks(); index += gridDim.x) {
    const Task task(work, index);
    const Half halves[] = {{work, task, 0, Codec::kGain}, {work, task, 1, Codec::kGain}};
    float sums[kMostRows / 2] = {};
    if (work.is_mixture) {
      multiply_task<Codec, kMostRows, true>(work, task.steps, shared, position, sums);
    } else if (work.tile_rows == kMostRows) {
      multiply_task<Codec, kMostRows, false>(work, task.steps, shared, position, sums);
    } else if (work.tile_rows == kMostRows / 2) {
      multiply_task<Codec, kMostRows / 2, false>(work, task.steps, shared, position, sums);
    } else {
      multiply_task<Codec, kMostRows / 4, false>(work, task.steps, shared, position, sums);
    }
    // Only the choice of registers is unrolled, which keeps the code small.
#pragma unroll 1
    for (int row = 0; row < min(work.tile_rows, work.op.in.rows - task.first_row); row += kChunkRows) {
      float y[kChunkRows / 2] = {};
#pragma unroll
      for (int i = 0; i < kMostRows / 2; ++i) {
        y[i % (kChunkRows / 2)] = row == 2 * i / kChunkRows * kChunkRows ? sums[i] : y[i % (kChunkRows / 2)];
      }
      write_chunk<typename Codec::Type>(work.op, halves, task.split, task.first_row + row, y);
    }
  }
}

template <typename Codec>
__global__ void __launch_bounds__(kThreads, 1)
    packed_kernel(const __grid_constant__ Work work, const __grid_constant__ TensorMap input) {
  Shared& shared = aligned_shared<Shared>();
  let_next_start();
  if (thread_index() < kMostStages) {
    shared.full[thread_index()].init(kCopiers);
    shared.empty[thread_index()].init(kWarps);
    publish_barriers();
  }
  if (thread_index() == 0) prefetch_map(input);
  __syncthreads();
  if (warpgroup_index() == kWarps / 4) {
    shrink_registers<56>();
    const int copier = __shfl_sync(kAllLanes, warp_index() - kWarps, 0);
    if (elect_one()) produce(work, input, shared, copier);
  } else {
    grow_registers<224>();
    consume<Codec>(work, shared);
  }
}

/// Puts the columns of each unit in the order in which the codecs fill fragments. A thread writes a pack.
__global__ void reorder_kernel(Tensor in, Tensor out) {
  begin_kernel();
  const int col = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x) * kPack;
  if (col >= out.cols) return;
  const auto pair = [&](int lane) {
    const int source = col / kUnitCols * kUnitCols + lane * kLaneCols + col % kUnitCols / kPack * 2;
    return source < in.cols ? *reinterpret_cast<const uint32_t*>(address<uint16_t>(in, blockIdx.x, source)) : 0;
  };
  *reinterpret_cast<uint4*>(address<uint16_t>(out, blockIdx.x, col)) = {pair(0), pair(1), pair(2), pair(3)};
}

using Kernel = void (*)(Work, TensorMap);

Kernel kernel_for(DType dtype, const Segment& weights) {
  return with_codec(dtype, weights, []<typename Codec>(Codec) -> Kernel {
    if constexpr (std::is_same_v<Codec, GeneralCodec<typename Codec::Type>>) {
      return nullptr;
    } else {
      return packed_kernel<Codec>;
    }
  });
}

/// The bare products of each split, which are yet to get their memory.
Work split(Work work, int splits) {
  if (splits == 1) return work;
  const int outputs = work.op.gated ? 2 * work.op.out.cols : work.op.out.cols;
  work.op = {.in = work.op.in, .out = Tensor::dense(nullptr, DType::f32, splits * work.op.in.rows, outputs)};
  work.splits = splits;
  return work;
}

/// In cycles, roughly. Small tiles are bound by copying and decoding, not by the tensor cores.
int64_t estimate_time(const Work& work, int processors) {
  const int64_t task =
      ceil_div(work.steps(), work.splits) * (400 + 5 * work.tile_rows / 2) + 1000 + 12 * work.tile_rows;
  const int64_t adding_up = work.splits == 1 ? 0 : 4000 + static_cast<int64_t>(work.op.out.elements() / 400);
  return ceil_div(work.tasks(), processors) * task + adding_up;
}

Work plan(Work whole, int processors) {
  constexpr int kMostSplits = 32;
  Work best;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (whole.tile_rows = whole.is_mixture ? kMostRows : kMostRows / 4; whole.tile_rows <= kMostRows;
       whole.tile_rows *= 2) {
    for (int splits = 1; splits <= std::min(whole.steps(), kMostSplits); ++splits) {
      const Work work = split(whole, splits);
      if (const int64_t time = estimate_time(work, processors); time < least) {
        least = time;
        best = work;
      }
    }
  }
  return best;
}

void launch(const Context& context, const Work& whole) {
  const Device& device = context.stream.device();
  Work work = plan(whole, device.processors);
  if (work.splits > 1) work.op.out = context.scratch.take(DType::f32, work.op.out.rows, work.op.out.cols);
  work.stages = std::min(static_cast<int>(device.shared_bytes - sizeof(Shared)) / work.stage_bytes(), kMostStages);
  const Tensor& in = work.op.in;
  const TensorMap input =
      make_tensor_map(in.data, size_of(in.dtype),
                      {{static_cast<size_t>(in.cols), 0, kUnitCols},
                       {static_cast<size_t>(in.rows), in.stride * size_of(in.dtype), work.tile_rows}});
  context.stream.launch(
      kernel_for(context.dtype, work.weights),
      {dim3(std::min(work.tasks(), device.processors)), kThreads, sizeof(Shared) + work.stages * work.stage_bytes()},
      work, input);
  if (work.splits > 1) finish_linear(context.stream, whole.op, work.op.out);
}

}  // namespace

bool suits_warpgroups(const Context& context, const Segment& weights) {
  return context.stream.device().is_hopper && context.dtype != DType::f32 && weights.format.is_packed() &&
         !weights.is_row_major() && kernel_for(context.dtype, weights) != nullptr;
}

void multiply_by_warpgroups(const Context& context, const LinearOp& op, const Segment& weights) {
  constexpr int kReorderThreads = 128;
  Work work{op, weights};
  work.op.in = context.scratch.take(context.dtype, op.in.rows, round_up(op.in.cols, kUnitCols));
  context.stream.launch(reorder_kernel,
                        {dim3(op.in.rows, ceil_div(work.op.in.cols, kReorderThreads * kPack)), kReorderThreads}, op.in,
                        work.op.in);
  launch(context, work);
}

void mix_by_warpgroups(const Context& context, const MixOp& op, const Segment& table) {
  launch(context, {{.in = op.shares, .out = op.out}, table, true, op.scale});
}

}  // namespace impasto::cuda
