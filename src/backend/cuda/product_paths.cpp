#include "backend/cuda/product_paths.hpp"

#include "backend/cuda/alignment.hpp"
#include "backend/cuda/hopper/product_large.hpp"
#include "backend/cuda/matrix.hpp"
#include "backend/cuda/row_chain.hpp"

namespace impasto::cuda {
namespace {

/// Up to here, other kernels do a product together with its norm.
constexpr int kFewRows = 8;
constexpr int kManyRows = 512;

bool is_dense(const Matrix* matrix) { return as_packed(matrix) == nullptr; }
bool is_fp8(const Matrix* matrix) { return fp8_rows_of(matrix).has_value(); }

bool suits_tiles(const Context& context, const Matrix* matrix) {
  return context.stream.device().is_hopper && context.dtype != DType::f32 &&
         (is_dense(matrix) ? is_packed(tensor_of(matrix)) : is_fp8(matrix));
}

/// cuBLAS has the edge on large 16-bit products that need nothing done to their results.
bool prefers_blas(const LinearOp& op) {
  const bool is_bare = !op.bias && !op.gated && op.activation == Activation::none;
  return is_dense(op.weight) && is_bare && op.in.rows > kManyRows;
}

bool has_whole_pairs(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data) % (2 * size_of(tensor.dtype)) == 0 &&
         (tensor.cols | tensor.stride) % 2 == 0;
}

/// The share of the chip's time that would go into results, and not into the edges of tiles or a last, partial wave.
double large_tile_yield(const Device& device, const LinearOp& op) {
  const int pairs = device.processors / 2;
  const int64_t tiles = int64_t{ceil_div(op.in.rows, kLargeTileRows)} * ceil_div(op.weight->rows(), kLargeTileRows);
  return 1.0 * op.in.rows * op.weight->rows() / kLargeTileRows / kLargeTileRows /
         static_cast<double>(round_up<int64_t>(tiles, pairs));
}

}  // namespace

bool suits_large_tiles(const Context& context, const LinearOp& op) {
  constexpr double kLeastYield = 0.75;
  const Device& device = context.stream.device();
  if (op.in.rows <= kManyRows || !device.is_hopper || context.dtype == DType::f32 || !is_dense(op.weight) ||
      !has_whole_pairs(op.out)) {
    return false;
  }
  // The other kernels are several times slower on odd widths.
  if (!all_packed(tensor_of(op.weight), op.out)) return true;
  return !prefers_blas(op) && large_tile_yield(device, op) >= kLeastYield;
}

ProductPath path_of(const Context& context, const LinearOp& op) {
  if (op.in.rows <= kFewRows || (op.in.dtype != DType::f32 && !is_packed(op.in))) return ProductPath::alone;
  if (suits_tiles(context, op.weight) && is_packed(op.out) && !prefers_blas(op) && !suits_large_tiles(context, op))
    return ProductPath::tiles;
  return is_dense(op.weight) && context.dtype != DType::f32 ? ProductPath::blas : ProductPath::alone;
}

ProductPath path_of(const Context& context, const ExpertsOp& op) {
  const bool suits = suits_tiles(context, op.gate_up) && suits_tiles(context, op.down) &&
                     is_fp8(op.gate_up) == is_fp8(op.down) && op.in.rows > 0 && is_packed(op.out) &&
                     op.out.cols <= RowPlan::kMostCols;
  return suits ? ProductPath::tiles : ProductPath::alone;
}

std::optional<ProductInput> input_of(const Context& context, const Op& op) {
  const auto* linear = std::get_if<LinearOp>(&op);
  if (linear != nullptr && path_of(context, *linear) != ProductPath::alone) {
    return ProductInput{linear->in, linear->norm, is_fp8(linear->weight)};
  }
  const auto* experts = std::get_if<ExpertsOp>(&op);
  if (experts != nullptr && path_of(context, *experts) != ProductPath::alone) {
    return ProductInput{experts->in, experts->norm, is_fp8(experts->gate_up)};
  }
  return {};
}

Factor factor_of(const Matrix* matrix) {
  const std::optional<Fp8Rows> fp8 = fp8_rows_of(matrix);
  if (!fp8) return {tensor_of(matrix)};
  return {Tensor::dense(const_cast<uint8_t*>(fp8->codes), DType::bf16, fp8->rows, fp8->cols),
          const_cast<float*>(fp8->scales)};
}

}  // namespace impasto::cuda
