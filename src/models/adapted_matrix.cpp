#include "models/adapted_matrix.hpp"

#include <algorithm>

namespace impasto {
namespace {

Curve curve_of(Activation activation) {
  switch (activation) {
    case Activation::silu: return Curve::silu;
    case Activation::gelu_tanh: return Curve::gelu_tanh;
    case Activation::none: break;
  }
  return Curve::none;
}

void add_branch(Pass& pass, const AdaptedMatrix::Branch& branch, Tensor in, Tensor sum) {
  if (branch.rows != AdaptedRows::all) {
    const int canvas_rows = std::min(pass.batch().canvas_rows(), in.rows);
    const int first = branch.rows == AdaptedRows::canvases ? 0 : canvas_rows;
    const int count = branch.rows == AdaptedRows::canvases ? canvas_rows : in.rows - canvas_rows;
    if (count == 0) return;
    in = in.row_slice(first, count);
    sum = sum.row_slice(first, count);
  }
  pass.add_linear(pass.project(in, {}, {branch.down}), {branch.up}, sum);
  if (branch.scales) pass.add(MapOp{.in = sum, .factor = branch.scales, .out = sum});
}

}  // namespace

void AdaptedMatrix::multiply(Pass& pass, const LinearOp& op) const {
  const Pass::Scope scope(pass);
  const Tensor in = op.norm.enabled ? pass.normalize(op.in, op.norm) : op.in;
  const Tensor sum = pass.linear(in, {}, {base_});
  for (const Branch& branch : branches_) add_branch(pass, branch, in, sum);
  if (op.bias) pass.add(MapOp{.in = sum, .addend = op.bias, .out = sum});
  const int width = op.out.cols;
  pass.add(MapOp{.in = sum.col_slice(0, width),
                 .curve = curve_of(op.activation),
                 .factor = op.gated ? sum.col_slice(width, width) : Tensor{},
                 .addend = op.accumulate ? op.out : Tensor{},
                 .out = op.out});
}

}  // namespace impasto
