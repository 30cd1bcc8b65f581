// The experts' products on tensor cores.
//
// A block takes one batch of choices and one tile of its expert's weight rows, and streams both through a ring in
// shared memory. A small batch leaves room for a deeper ring, and the warps skip the part of it that is empty. So the
// kernel is bound by memory for a few rows per expert, and still fair for hundreds.
//
// A tile has two halves: gate rows and their up rows, or else simply twice as many outputs. A warp takes 16 rows of
// each.

#include <algorithm>

#include "backend/cuda/kernels/experts.cuh"
#include "backend/cuda/kernels/tensor_core.cuh"

namespace impasto::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kHalfRows = kWarps * 16;
constexpr int kChoiceBlocks = kBatchChoices / 16;

constexpr int kStepPacks = 16;  ///< Runs of 256 bytes come from memory a little faster than runs of 128.
constexpr int kStepCols = kStepPacks * kPack;
constexpr int kRowBytes = kStepPacks * kPackBytes;
constexpr int kRowsPerTurn = kThreads / kStepPacks;
constexpr int kWeightBytes = 2 * kHalfRows * kRowBytes;
/// Half of an H100's processor. That holds two stages, or three for up to 16 choices.
constexpr size_t kRingBytes = size_t{113} << 10;

/// [block of 16 choices][half][block of 8 outputs].
using Sums = float[kChoiceBlocks][2][2][4];

/// One thread's share of the copies into the ring. Rows past the batch or the matrix are left as they are: what they
/// hold reaches only sums that are not written.
template <typename T>
class StepReader {
 public:
  __device__ StepReader(const GroupedProduct& product, const ExpertBatch& batch, const int* choices, int first_output)
      : in_(static_cast<const T*>(product.in.data)),
        cols_(product.in.cols),
        col_(thread_index() % kStepPacks * kPack),
        target_(swizzled<kStepPacks>(thread_index() / kStepPacks, thread_index() % kStepPacks)) {
    const int row = thread_index() / kStepPacks;
    const int outputs = product.out.cols;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int output = first_output + row + (product.gated ? 0 : half * kHalfRows);
      weights_[half] =
          address<T>(product.weights, (product.gated ? 2 * batch.expert + half : batch.expert) * outputs + output);
      weight_rows_[half] = outputs - output;
    }
    in_rows_ = batch.count - row;
#pragma unroll
    for (int i = 0; i < kBatchChoices / kRowsPerTurn; ++i) {
      const auto choice = static_cast<unsigned>(choices[i * kRowsPerTurn + row]);
      in_offsets_[i] = (product.gated ? choice / product.choices_per_row : choice) * cols_;
    }
  }

  __device__ void copy_next(uint32_t stage) {
    if (col_ / kStepCols * kStepCols < cols_) {
      const bool present = col_ < cols_;
      const unsigned col = present ? col_ : 0;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
#pragma unroll
        for (int row = 0; row < kHalfRows; row += kRowsPerTurn) {
          if (row >= weight_rows_[half]) continue;
          copy_async(stage + target_ + (half * kHalfRows + row) * kRowBytes, weights_[half] + (row * cols_ + col),
                     present, policy_);
        }
      }
#pragma unroll
      for (int row = 0; row < kBatchChoices; row += kRowsPerTurn) {
        if (row >= in_rows_) continue;
        copy_async(stage + target_ + kWeightBytes + row * kRowBytes, in_ + (in_offsets_[row / kRowsPerTurn] + col),
                   present);
      }
      col_ += kStepCols;
    }
    commit_copies();
  }

 private:
  static_assert(kRowsPerTurn % 8 == 0, "a thread's rows must all be swizzled alike");

  const T* in_;
  unsigned cols_;
  unsigned col_;
  uint32_t target_;
  uint64_t policy_ = evict_first_policy();
  const T* weights_[2];
  int weight_rows_[2];  ///< That are left from the thread's first on.
  int in_rows_;
  unsigned in_offsets_[kBatchChoices / kRowsPerTurn];
};

template <typename T>
__device__ void multiply_step(Sums& sums, uint32_t stage, int count) {
  const int lane = lane_index();
  uint4 weights[kStepPacks / 2][2];
#pragma unroll
  for (int k = 0; k < kStepPacks / 2; ++k) {
    const uint32_t row =
        stage + swizzled<kStepPacks>(warp_index() * 16 + lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2);
    weights[k][0] = load_blocks(row);
    weights[k][1] = load_blocks(row + kHalfRows * kRowBytes);
  }
#pragma unroll
  for (int m = 0; m < kChoiceBlocks; ++m) {
    if (m * 16 >= count) break;
#pragma unroll
    for (int k = 0; k < kStepPacks / 2; ++k) {
      const uint4 in =
          load_blocks(stage + swizzled<kStepPacks>(lane % 16, 2 * k + lane / 16) + kWeightBytes + m * 16 * kRowBytes);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        multiply_add<T>(sums[m][half][0], in, weights[k][half].x, weights[k][half].y);
        multiply_add<T>(sums[m][half][1], in, weights[k][half].z, weights[k][half].w);
      }
    }
  }
}

/// Which of 16 choices a lane writes a pack for.
__device__ int written_choice() { return lane_index() / 4 + lane_index() % 2 * 8; }

/// Writes the warp's 16 outputs for 16 choices.
template <typename T>
__device__ void write_block(const Tensor& out, const float (&y)[2][4], int choice, int first_output) {
  const uint4 pack = transpose_quad({pack_pair<T>(y[0][0], y[0][1]), pack_pair<T>(y[0][2], y[0][3]),
                                     pack_pair<T>(y[1][0], y[1][1]), pack_pair<T>(y[1][2], y[1][3])});
  const int output = first_output + warp_index() * 16 + lane_index() % 4 / 2 * kPack;
  if (choice >= 0 && output < out.cols) *reinterpret_cast<uint4*>(address<T>(out, choice, output)) = pack;
}

template <typename T>
__device__ void write_choices(const GroupedProduct& product, float (&halves)[2][2][4], int choice, int first_output) {
  if (product.gated) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& gate = halves[0][i / 4][i % 4];
      gate = activate(product.activation, gate) * halves[1][i / 4][i % 4];
    }
  } else {
    write_block<T>(product.out, halves[1], choice, first_output + kHalfRows);
  }
  write_block<T>(product.out, halves[0], choice, first_output);
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    grouped_kernel(GroupedProduct product, SortedChoices sorted, int tiles, int ring_bytes) {
  extern __shared__ __align__(128) std::byte shared[];
  const int first_output = blockIdx.x % tiles * (product.gated ? kHalfRows : 2 * kHalfRows);
  const int batch_index = blockIdx.x / tiles;
  begin_kernel();
  const ExpertBatch batch = sorted.batches[batch_index];
  const int* choices = sorted.choices + batch_index * kBatchChoices;
  int written[kChoiceBlocks];
#pragma unroll
  for (int m = 0; m < kChoiceBlocks; ++m) written[m] = choices[m * 16 + written_choice()];
  StepReader<T> reader(product, batch, choices, first_output);
  if (batch.count == 0) return;

  const int stage_bytes = kWeightBytes + round_up(batch.count, 16) * kRowBytes;
  const int stages = ring_bytes >= 3 * stage_bytes ? 3 : 2;
  const uint32_t first_stage = shared_address(shared);
  const uint32_t last_stage = first_stage + (stages - 1) * stage_bytes;
  uint32_t stage = first_stage;
#pragma unroll 1
  for (; stage != last_stage; stage += stage_bytes) reader.copy_next(stage);

  Sums sums = {};
#pragma unroll 1
  for (int col = 0; col < product.in.cols; col += kStepCols) {
    stages == 3 ? await_copies<1>() : await_copies<0>();
    __syncthreads();
    reader.copy_next(stage);
    stage = stage == last_stage ? first_stage : stage + stage_bytes;
    multiply_step<T>(sums, stage, batch.count);
  }

#pragma unroll
  for (int m = 0; m < kChoiceBlocks; ++m) {
    if (m * 16 >= batch.count) break;
    write_choices<T>(product, sums[m], m * 16 + written_choice() < batch.count ? written[m] : -1, first_output);
  }
}

}  // namespace

void multiply_grouped(Stream& stream, const GroupedProduct& product, const SortedChoices& sorted) {
  const int tiles = ceil_div(product.out.cols, product.gated ? kHalfRows : 2 * kHalfRows);
  const size_t ring_bytes = std::min(kRingBytes, stream.device().shared_bytes);
  stream.launch(product.in.dtype == DType::bf16 ? grouped_kernel<bf16> : grouped_kernel<f16>,
                {dim3(sorted.batch_count * tiles), kThreads, ring_bytes}, product, sorted, tiles,
                static_cast<int>(ring_bytes));
}

}  // namespace impasto::cuda
