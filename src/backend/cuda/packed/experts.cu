#include "backend/cuda/kernels/experts.cuh"
#include "backend/cuda/matrix.hpp"
#include "backend/cuda/packed/kernels.hpp"
#include "backend/cuda/packed/operations.hpp"

namespace impasto::cuda {
namespace {

/// Runs the products of one operation. A LinearOp describes each, with an output row for each choice.
class ExpertProducts {
 public:
  ExpertProducts(const Context& context, const ExpertsOp& op)
      : context_(context), ids_(op.ids.row<int>(0)), sorted_(sort_choices(context, op)) {}

  void multiply(LinearOp product) const {
    const PackedMatrix* matrix = as_packed(product.weight);
    if (matrix == nullptr) {
      const GroupedProduct dense{product.in,    choices_per_row(product), tensor_of(product.weight),
                                 product.gated, product.activation,       product.out};
      multiply_chosen(context_, dense, ids_, sorted_);
    } else if (context_.dtype != DType::f32 && matrix->segments().size() == 1 && is_packed(product.in) &&
               product.out.cols % kStripRows == 0) {
      const Segment& weights = matrix->segments().front();
      product.in = input_for(*matrix, weights.format.scheme, product.in);
      multiply_tiles(context_.stream, product, weights, sorted_);
    } else {
      multiply_any(product, *matrix);
    }
  }

 private:
  static int choices_per_row(const LinearOp& product) { return product.out.rows / product.in.rows; }

  Tensor input_for(const PackedMatrix& matrix, Scheme scheme, const Tensor& in) const {
    return matrix.rounds_input() && takes_rounded_input(scheme) ? rounded(context_, in, scheme) : in;
  }

  void multiply_any(const LinearOp& product, const PackedMatrix& matrix) const {
    ChosenProduct chosen{{}, choices_per_row(product), ids_, product.gated, product.activation, product.out};
    for (const Segment& segment : matrix.segments()) {
      Tensor& in = chosen.inputs[static_cast<int>(segment.format.scheme)];
      if (!in) in = input_for(matrix, segment.format.scheme, product.in);
    }
    multiply_chosen(context_.stream, chosen, matrix.segments_on_device());
  }

  const Context& context_;
  const int* ids_;
  SortedChoices sorted_;
};

}  // namespace

void enqueue_packed(const Context& context, const ExpertsOp& op) {
  if (op.in.rows == 0) return;
  const int choices = op.in.rows * op.ids.cols;
  const Tensor in = normalized(context, op.in, op.norm);
  const Tensor hidden = context.scratch.take(context.dtype, choices, op.down->cols());
  const Tensor results = context.scratch.take(context.dtype, choices, op.out.cols);
  const ExpertProducts products(context, op);
  products.multiply({.in = in, .weight = op.gate_up, .activation = op.activation, .gated = true, .out = hidden});
  products.multiply({.in = hidden, .weight = op.down, .out = results});
  weigh_choices(context.stream, op, results);
}

}  // namespace impasto::cuda
