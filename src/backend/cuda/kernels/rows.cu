// The operations that work row by row.

#include <algorithm>

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/matrix.hpp"
#include "backend/cuda/operations.hpp"
#include "backend/cuda/packed/operations.hpp"

namespace impasto::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kMostThreads = 1024;

/// A thread for each element; x counts rows.
Grid element_grid(int rows, int cols) { return {dim3(rows, ceil_div(cols, kThreads)), kThreads}; }

__device__ int element_col() { return static_cast<int>(blockIdx.y * kThreads + threadIdx.x); }

__global__ void embed_kernel(EmbedOp op, Tensor table) {
  begin_kernel();
  const int row = blockIdx.x;
  const int col = element_col();
  if (col >= op.out.cols) return;
  const int id = *address<int>(op.ids, 0, row);
  *address<float>(op.out, row, col) = id < 0 ? 0 : load_one(table, id, col) * op.scale;
}

__global__ void copy_rows_kernel(CopyRowsOp op) {
  begin_kernel();
  const int index = blockIdx.x;
  const int col = element_col();
  const int from = element_or(op.from, index, index);
  const int to = element_or(op.to, index, index);
  if (col >= op.out.cols || to < 0) return;
  *address<float>(op.out, to, col) = from < 0 ? 0 : *address<float>(op.in, from, col);
}

template <int kWidth>
struct NormOperands {
  Floats<kWidth> in, weight, bias, addend;

  __device__ NormOperands(const NormOp& op, int row, int col)
      : in(load_or<kWidth>(op.in, row, col, 0)),
        weight(load_or<kWidth>(op.norm.weight, 0, col, 1)),
        bias(load_or<kWidth>(op.norm.bias, 0, col, 0)),
        addend(load_or<kWidth>(op.addend, row, col, 0)) {}
};

/// A block per row. Most rows fit in one turn of the block, and then all their loads are in flight together.
template <int kWidth>
__global__ void __launch_bounds__(kMostThreads) norm_kernel(NormOp op) {
  let_next_start();
  const int row = blockIdx.x;
  if (row == 0) prefetch_vector(op.norm.weight);
  await_inputs();

  const int cols = op.in.cols;
  const int first = thread_index() * kWidth;
  const int step = static_cast<int>(blockDim.x) * kWidth;
  NormOperands<kWidth> operands(op, row, first);
  const float scale = element_or(op.scales, element_or(op.scale_index, row, 0), 1.0F);
  const auto mean_of = [&](auto term) {
    float sum = 0;
    for (int col = first; col < cols; col += step) {
      const Floats<kWidth> x = col == first ? operands.in : load<kWidth>(address<float>(op.in, row, col));
#pragma unroll
      for (int i = 0; i < kWidth; ++i) sum += term(x[i]);
    }
    return block_sum(sum) / static_cast<float>(cols);
  };

  float mean = 0;
  float gain = 1;
  if (op.norm.enabled) {
    if (op.norm.centered) mean = mean_of([](float x) { return x; });
    gain = rsqrtf(mean_of([&](float x) { return (x - mean) * (x - mean); }) + op.norm.epsilon);
  }
  for (int col = first; col < cols; col += step) {
    if (col != first) operands = NormOperands<kWidth>(op, row, col);
    Floats<kWidth> y;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      y[i] = ((operands.in[i] - mean) * gain * operands.weight[i] + operands.bias[i] + operands.addend[i]) * scale;
    }
    store(op.out, row, col, y);
  }
}

/// The factor of b in Combination::capped_sum.
__device__ float capped_share(const float* a, const float* b, int cols) {
  float a_squares = 0;
  float b_squares = 0;
  for (int col = thread_index(); col < cols; col += kMostThreads) {
    a_squares += a[col] * a[col];
    b_squares += b[col] * b[col];
  }
  const float cap = sqrtf(block_sum(a_squares) / static_cast<float>(cols)) / 2;
  return cap / sqrtf(block_sum(b_squares) / static_cast<float>(cols) + cap * cap + 1e-12F);
}

__global__ void __launch_bounds__(kMostThreads) combine_kernel(CombineOp op) {
  begin_kernel();
  const int cols = op.out.cols;
  const float* a = address<float>(op.a, blockIdx.x);
  const float* b = address<float>(op.b, blockIdx.x);
  float* out = address<float>(op.out, blockIdx.x);
  const float share = op.how == Combination::capped_sum ? capped_share(a, b, cols) : 0;
  for (int col = thread_index(); col < cols; col += kMostThreads) {
    switch (op.how) {
      case Combination::product: out[col] = a[col] * b[col]; break;
      case Combination::gated_update:
        out[col] = sigmoid(b[col]) * a[col] + sigmoid(-b[col]) * activate(Activation::silu, b[cols + col]);
        break;
      case Combination::capped_sum: out[col] = a[col] + b[col] * share; break;
    }
  }
}

}  // namespace

void enqueue(const Context& context, const EmbedOp& op) {
  if (as_packed(op.table) != nullptr) return enqueue_packed(context, op);
  context.stream.launch(embed_kernel, element_grid(op.out.rows, op.out.cols), op, tensor_of(op.table));
}

void enqueue(const Context& context, const CopyRowsOp& op) {
  context.stream.launch(copy_rows_kernel, element_grid(op.from ? op.from.cols : op.to.cols, op.out.cols), op);
}

void enqueue(const Context& context, const NormOp& op) {
  const bool packed = all_packed(op.in, op.norm.weight, op.norm.bias, op.addend, op.out);
  const int threads = std::clamp(round_up(packed ? op.in.cols / kPack : op.in.cols, kWarp), kWarp, kMostThreads);
  context.stream.launch(packed ? norm_kernel<kPack> : norm_kernel<1>, {dim3(op.in.rows), threads}, op);
}

void enqueue(const Context& context, const CombineOp& op) {
  context.stream.launch(combine_kernel, {dim3(op.out.rows), kMostThreads}, op);
}

Tensor normalized(const Context& context, const Tensor& in, const Norm& norm) {
  const Tensor out = context.scratch.take(context.dtype, in.rows, in.cols);
  enqueue(context, NormOp{.in = in, .norm = norm, .out = out});
  return out;
}

}  // namespace impasto::cuda
