// A block has one row, and a thread the same pack of it throughout.

#include "backend/cuda/kernels/e4m3.cuh"
#include "backend/cuda/row_plan.hpp"

namespace impasto::cuda {
namespace {

constexpr int kRoundingWarps = 8;
constexpr int kFactors = RowPlan::kMostFactors;

using Pack = Floats<kPack>;

/// `kBatch` loads are in flight together.
template <typename T, int kBatch>
__device__ Pack sum_terms(const Tensor& in, const Terms& terms, int row, int col) {
  struct alignas(16) Stored {
    T values[kPack];
  };
  const T* source = address<T>(in, row, col);
  const int count = terms.count;
  float weight = 1;  // Lane j has that of term j.
  if (terms.weights != nullptr && lane_index() < count) weight = terms.weights[row * count + lane_index()];
  Pack sum{};
#pragma unroll 1
  for (int first = 0; first < count; first += kBatch) {
    Stored stored[kBatch] = {};
#pragma unroll
    for (int j = 0; j < kBatch; ++j, source += terms.stride) {
      if (first + j < count) stored[j] = *reinterpret_cast<const Stored*>(source);
    }
#pragma unroll
    for (int j = 0; j < kBatch; ++j) {
      const Pack term = load<kPack>(stored[j].values);
      const float share = __shfl_sync(kAllLanes, weight, first + j);
#pragma unroll
      for (int i = 0; i < kPack; ++i) sum[i] += share * term[i];
    }
  }
  return sum;
}

/// Terms are read only once, so L2 need never write them back to memory. A line's readers are all in one warp.
__device__ void discard_terms([[maybe_unused]] const RowPlan& plan, [[maybe_unused]] int row) {
#if __CUDA_ARCH__ >= 900
  constexpr int kLineBytes = 128;
  const Tensor& in = plan.source;
  const int size = static_cast<int>(size_of(in.dtype));
  const int offset = thread_index() * kPack * size;
  __syncwarp();
  if (in.cols * size % kLineBytes != 0 || offset % kLineBytes != 0 || offset >= in.cols * size) return;
  const std::byte* line = static_cast<const std::byte*>(in.data) + int64_t{row} * in.stride * size + offset;
  for (int j = 0; j < plan.terms.count; ++j, line += plan.terms.stride * size) {
    asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
  }
#endif
}

__device__ Pack read_source(const RowPlan& plan, int row, int col) {
  const Tensor& in = plan.source;
  if (plan.terms.count == 1 && plan.terms.weights == nullptr) return load<kPack>(in, row, col);
  if (in.dtype == DType::f32) return sum_terms<float, 4>(in, plan.terms, row, col);
  if (in.dtype == DType::bf16) return sum_terms<bf16, 8>(in, plan.terms, row, col);
  return sum_terms<f16, 8>(in, plan.terms, row, col);
}

__device__ float squares_of(const Pack& x) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kPack; ++i) sum += x[i] * x[i];
  return sum;
}

/// A thread's place in its row. Those past the end work on the first pack, and nothing comes of it.
class RowThread {
 public:
  __device__ explicit RowThread(int cols)
      : present_(thread_index() * kPack < cols), col_(present_ ? thread_index() * kPack : 0), cols_(cols) {}

  __device__ int row() const { return static_cast<int>(blockIdx.x); }
  __device__ int col() const { return col_; }
  __device__ Pack read(const Tensor& rows) const { return load_or<kPack>(rows, row(), col_, 0); }
  __device__ Pack weight_of(const Norm& norm) const { return load_or<kPack>(norm.weight, 0, col_, 1); }

  __device__ void prefetch_row(const Tensor& rows) const {
    if (rows.data != nullptr) prefetch(address<float>(rows, row(), col_));
  }

  __device__ void write(const Tensor& rows, const Pack& x) const {
    if (present_ && rows.data != nullptr) store(address<float>(rows, row(), col_), x);
  }

  /// Writes x * gain. `greatest` is the greatest magnitude of x in the row.
  __device__ void write(const RowStep& factor, Pack x, float gain, float greatest) const {
    if (!present_) return;
    if (factor.code_scales != nullptr) {
      store_codes(factor.op.out, row(), col_, x, greatest);
      if (col_ == 0) factor.code_scales[row()] = gain * greatest * (1 / kGreatestE4m3);
      return;
    }
#pragma unroll
    for (int i = 0; i < kPack; ++i) x[i] *= gain;
    *reinterpret_cast<uint4*>(address<bf16>(factor.op.out, row(), col_)) =
        factor.op.out.dtype == DType::bf16 ? pack<bf16>(x) : pack<f16>(x);
  }

  __device__ float gain_of(const Norm& norm, float squares) const {
    return norm.enabled ? rsqrtf(__fdividef(squares, static_cast<float>(cols_)) + norm.epsilon) : 1;
  }

  /// Over the row, the sums of the first kSums numbers and the greatest of the others, none of which is negative. It
  /// has only one barrier, so a kernel may call each instance just once.
  template <int kSums, int kCount>
  __device__ Floats<kCount> reduce(Floats<kCount> x) const {
    __shared__ float of_warp[kCount][kWarp];
    const auto over_warp = [](int i, float value) {
      return i < kSums ? warp_sum(value) : __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(value)));
    };
#pragma unroll
    for (int i = 0; i < kCount; ++i) x[i] = over_warp(i, present_ ? x[i] : 0);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (lane_index() == 0) of_warp[i][warp_index()] = x[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      x[i] = over_warp(i, lane_index() < blockDim.x / kWarp ? of_warp[i][lane_index()] : 0);
    return x;
  }

 private:
  bool present_;
  int col_;
  int cols_;
};

__device__ void merge_side(const RowPlan& plan, const RowThread& thread, Pack side, Pack& value) {
  const Pack side_weight = thread.weight_of(plan.side.norm);
  const Pack weight = thread.weight_of(plan.merge.norm);
  const Floats<2> squares = thread.reduce<2, 2>({{squares_of(side), squares_of(value)}});
  const float side_gain = thread.gain_of(plan.side.norm, squares[0]);
#pragma unroll
  for (int i = 0; i < kPack; ++i) side[i] *= side_gain * side_weight[i];
  if (plan.side.out.data != plan.merge.out.data) thread.write(plan.side.out, side);
  if (plan.merge.out.data == nullptr) return;
  const float gain = thread.gain_of(plan.merge.norm, squares[1]);
#pragma unroll
  for (int i = 0; i < kPack; ++i) value[i] = value[i] * gain * weight[i] + side[i];
  if (plan.stores_merge) thread.write(plan.merge.out, value);
}

__device__ void write_factors(const RowPlan& plan, const RowThread& thread, const Pack& value,
                              Pack (&weights)[kFactors]) {
  Floats<1 + kFactors> totals{{squares_of(value)}};
#pragma unroll
  for (int f = 0; f < kFactors; ++f) {
    if (f >= plan.factor_count) break;
#pragma unroll
    for (int i = 0; i < kPack; ++i) weights[f][i] *= value[i];
    totals[1 + f] = greatest_magnitude(weights[f]);
  }
  totals = thread.reduce<1>(totals);
#pragma unroll
  for (int f = 0; f < kFactors; ++f) {
    if (f >= plan.factor_count) break;
    thread.write(plan.factors[f], weights[f], thread.gain_of(plan.factors[f].op.norm, totals[0]), totals[1 + f]);
  }
}

__device__ void prefetch_weights(const RowPlan& plan) {
  prefetch_vector(plan.side.norm.weight);
  prefetch_vector(plan.merge.norm.weight);
  prefetch_vector(plan.residual.norm.weight);
  prefetch_vector(plan.residual.scales);
  for (int f = 0; f < plan.factor_count; ++f) prefetch_vector(plan.factors[f].op.norm.weight);
}

/// Loads are placed as early as the registers allow.
__global__ void __launch_bounds__(RowPlan::kMostCols / kPack) row_plan_kernel(const __grid_constant__ RowPlan plan) {
  let_next_start();
  const RowThread thread(plan.source.cols);
  const NormOp& residual = plan.residual;
  if (thread.row() == 0) prefetch_weights(plan);
  thread.prefetch_row(plan.side.in);
  thread.prefetch_row(residual.addend);
  await_inputs();

  const int scale_index = element_or(residual.scale_index, thread.row(), 0);
  const Pack side = thread.read(plan.side.in);
  Pack value = read_source(plan, thread.row(), thread.col());
  const Pack addend = thread.read(residual.addend);
  const Pack weight = thread.weight_of(residual.norm);
  const float scale = element_or(residual.scales, scale_index, 1.0F);
  thread.write(plan.copy, value);
  if (plan.side.out.data != nullptr) merge_side(plan, thread, side, value);

  Pack factor_weights[kFactors];
#pragma unroll
  for (int f = 0; f < kFactors; ++f) factor_weights[f] = thread.weight_of(plan.factors[f].op.norm);
  if (residual.out.data != nullptr) {
    const float squares = residual.norm.enabled ? thread.reduce<1, 1>({{squares_of(value)}})[0] : 0;
    const float gain = thread.gain_of(residual.norm, squares);
#pragma unroll
    for (int i = 0; i < kPack; ++i) value[i] = (value[i] * gain * weight[i] + addend[i]) * scale;
    thread.write(residual.out, value);
  }
  if (plan.factor_count > 0) write_factors(plan, thread, value, factor_weights);
  if (plan.terms.count > 1) discard_terms(plan, thread.row());
}

__global__ void round_rows_kernel(Tensor in, Factor out) {
  begin_kernel();
  const int row = static_cast<int>(blockIdx.x) * kRoundingWarps + warp_index();
  round_row<kWarp>(in, out, row < in.rows ? row : -1);
}

}  // namespace

void run_row_plan(Stream& stream, const RowPlan& plan) {
  stream.launch(row_plan_kernel, {dim3(plan.source.rows), round_up(plan.source.cols / kPack, kWarp)}, plan);
}

void round_rows(Stream& stream, const Tensor& in, const Factor& out) {
  stream.launch(round_rows_kernel, {dim3(ceil_div(in.rows, kRoundingWarps)), kRoundingWarps * kWarp}, in, out);
}

}  // namespace impasto::cuda
