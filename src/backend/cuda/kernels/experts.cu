#include <algorithm>

#include "backend/cuda/kernels/experts.cuh"
#include "backend/cuda/matrix.hpp"
#include "backend/cuda/operations.hpp"
#include "backend/cuda/packed/operations.hpp"
namespace impasto::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kSortThreads = kMostExperts;

/// A counting sort in one block, where thread e looks after expert e.
__global__ void __launch_bounds__(kSortThreads) sort_kernel(const int* ids, int choices, SortedChoices sorted) {
  __shared__ int cursors[kMostExperts];
  const int expert = thread_index();
  cursors[expert] = 0;
  __syncthreads();
  begin_kernel();
#pragma unroll 4
  for (int choice = thread_index(); choice < choices; choice += kSortThreads) atomicAdd(&cursors[ids[choice]], 1);
  __syncthreads();

  const int count = cursors[expert];
  const int batches = ceil_div(count, sorted.batch_choices);
  const Scan<int> scan = block_scan(batches);
  cursors[expert] = scan.before * sorted.batch_choices;
  for (int i = 0; i < batches; ++i) {
    sorted.batches[scan.before + i] = {expert, min(sorted.batch_choices, count - i * sorted.batch_choices)};
  }
  for (int i = scan.total + thread_index(); i < sorted.batch_count; i += kSortThreads) {
    sorted.batches[i] = {};
  }
  for (int i = thread_index(); i <= sorted.batch_count; i += kSortThreads) sorted.counters[i] = 0;
  if (thread_index() == 0) *sorted.used_batches = scan.total;
  __syncthreads();
#pragma unroll 4
  for (int choice = thread_index(); choice < choices; choice += kSortThreads) {
    sorted.choices[atomicAdd(&cursors[ids[choice]], 1)] = choice;
  }
}

/// For any type and size: a warp for each output of choice x.
__global__ void generic_product_kernel(GroupedProduct product, const int* ids) {
  begin_kernel();
  const int choice = blockIdx.x;
  const int outputs = product.out.cols;
  const int output = static_cast<int>(blockIdx.y) * (kThreads / kWarp) + warp_index();
  if (output >= outputs) return;
  const auto dot = [&](int weight_row) {
    float sum = 0;
    for (int col = lane_index(); col < product.in.cols; col += kWarp) {
      sum += load_one(product.in, choice / product.choices_per_row, col) * load_one(product.weights, weight_row, col);
    }
    return warp_sum(sum);
  };
  const int row = ids[choice] * outputs * (product.gated ? 2 : 1) + output;
  const float y = product.gated ? activate(product.activation, dot(row)) * dot(row + outputs) : dot(row);
  if (lane_index() == 0) store_one(product.out, choice, output, y);
}

/// Sums a row's choices in their own order, which is what makes the result the same on every run.
template <typename T, int kWidth>
__global__ void weigh_kernel(ExpertsOp op, Tensor results) {
  begin_kernel();
  const int row = blockIdx.x;
  const int col = static_cast<int>(blockIdx.y * kThreads + threadIdx.x) * kWidth;
  if (col >= op.out.cols) return;
  Floats<kWidth> sums = load_or<kWidth>(op.accumulate ? op.out : Tensor{}, row, col, 0);
#pragma unroll 8
  for (int j = 0; j < op.ids.cols; ++j) {
    const float weight = *address<float>(op.weights, row, j);
    const Floats<kWidth> result = load<kWidth>(address<T>(results, row * op.ids.cols + j, col));
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sums[i] += weight * result[i];
  }
  store(address<float>(op.out, row, col), sums);
}

template <int kWidth>
void weigh(Stream& stream, const ExpertsOp& op, const Tensor& results) {
  const auto kernel = results.dtype == DType::bf16  ? weigh_kernel<bf16, kWidth>
                      : results.dtype == DType::f16 ? weigh_kernel<f16, kWidth>
                                                    : weigh_kernel<float, kWidth>;
  stream.launch(kernel, {dim3(op.out.rows, ceil_div(op.out.cols, kThreads * kWidth)), kThreads}, op, results);
}

}  // namespace

SortedChoices sort_choices(const Context& context, const ExpertsOp& op, int batch_choices) {
  const int choices = op.in.rows * op.ids.cols;
  const int most_touched = std::min(op.experts, choices);
  const int batches = most_touched + (choices - most_touched) / batch_choices;
  const SortedChoices sorted{context.scratch.take<int>(static_cast<size_t>(batches) * batch_choices),
                             context.scratch.take<ExpertBatch>(batches),
                             batches,
                             batch_choices,
                             context.scratch.take<int>(1),
                             context.scratch.take<int>(batches + 1)};
  context.stream.launch(sort_kernel, {1, kSortThreads}, op.ids.row<int>(0), choices, sorted);
  return sorted;
}

void multiply_chosen(const Context& context, const GroupedProduct& product, const int* ids,
                     const SortedChoices& sorted) {
  if (context.dtype != DType::f32 && all_packed(product.in, product.out)) {
    multiply_grouped(context.stream, product, sorted);
  } else {
    const dim3 blocks(product.out.rows, ceil_div(product.out.cols, kThreads / kWarp));
    context.stream.launch(generic_product_kernel, {blocks, kThreads}, product, ids);
  }
}

void weigh_choices(Stream& stream, const ExpertsOp& op, const Tensor& results) {
  if (all_packed(results, op.out)) {
    weigh<kPack>(stream, op, results);
  } else {
    weigh<1>(stream, op, results);
  }
}

void enqueue(const Context& context, const ExpertsOp& op) {
  if (as_packed(op.gate_up) != nullptr || as_packed(op.down) != nullptr) return enqueue_packed(context, op);
  const int choices = op.in.rows * op.ids.cols;
  const Tensor in = normalized(context, op.in, op.norm);
  const Tensor hidden = context.scratch.take(context.dtype, choices, op.down->cols());
  const Tensor results = context.scratch.take(context.dtype, choices, op.out.cols);
  const GroupedProduct products[] = {{in, op.ids.cols, tensor_of(op.gate_up), true, op.activation, hidden},
                                     {hidden, 1, tensor_of(op.down), false, Activation::none, results}};
  const SortedChoices sorted = sort_choices(context, op);
  for (const GroupedProduct& product : products) multiply_chosen(context, product, op.ids.row<int>(0), sorted);
  weigh_choices(context.stream, op, results);
}

}  // namespace impasto::cuda
