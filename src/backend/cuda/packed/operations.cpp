#include "backend/cuda/packed/operations.hpp"

#include <algorithm>
#include <vector>

#include "backend/cuda/alignment.hpp"
#include "backend/cuda/hopper/packed_product.hpp"
#include "backend/cuda/kernels/linear.hpp"
#include "backend/cuda/matrix.hpp"
#include "backend/cuda/packed/kernels.hpp"

namespace impasto::cuda {
namespace {

/// With more rows it pays to decode the weights once, for the dense kernels.
constexpr int kMostTiledRows = 128;
constexpr int kLeastWarpgroupRows = 33;
constexpr size_t kSlabBytes = size_t{64} << 20;

/// Cuts a segment into nearly equal pieces that fit a slab when decoded.
std::vector<Segment> slabs_of(const Segment& segment, DType dtype) {
  const size_t bytes = size_of(dtype) * segment.rows * segment.cols;
  const int rows = round_up(ceil_div(segment.rows, static_cast<int>(ceil_div(bytes, kSlabBytes))), kViewRows);
  std::vector<Segment> slabs;
  for (int first = 0; first < segment.rows; first += rows) {
    slabs.push_back(segment.slice(first, std::min(rows, segment.rows - first)));
  }
  return slabs;
}

/// Scratch memory for one slab after another, of which the first is the largest.
class Slab {
 public:
  explicit Slab(const Context& context) : context_(context) {}

  Tensor decode(const Segment& segment) {
    if (!segment.format.is_packed()) return segment.plain_tensor();
    if (segment.rows > memory_.rows) memory_ = context_.scratch.take(context_.dtype, segment.rows, segment.cols);
    const Tensor rows = memory_.row_slice(0, segment.rows);
    decode_rows(context_.stream, segment, rows);
    context_.stream.fence();  // Products read their weights early.
    return rows;
  }

 private:
  const Context& context_;
  Tensor memory_;
};

/// Calls multiply(operation, piece) for consecutive pieces of the weights.
template <typename Multiply>
void multiply_by_pieces(const Context& context, const LinearOp& op, std::span<const Segment> pieces,
                        Multiply multiply) {
  if (pieces.size() == 1) return multiply(op, pieces.front());
  LinearOp whole = op;
  if (op.gated) {
    whole = {.in = op.in, .norm = op.norm, .out = context.scratch.take(DType::f32, op.in.rows, 2 * op.out.cols)};
  }
  for (const Segment& piece : pieces) {
    const int first = piece.first_row - pieces.front().first_row;
    LinearOp part = whole;
    part.out = whole.out.col_slice(first, piece.rows);
    if (whole.bias) part.bias = whole.bias.col_slice(first, piece.rows);
    multiply(part, piece);
  }
  if (op.gated) finish_linear(context.stream, op, whole.out);
}

void multiply_decoded(const Context& context, const LinearOp& op, const Segment& weights) {
  Slab slab(context);
  multiply_by_pieces(context, op, slabs_of(weights, context.dtype), [&](LinearOp part, const Segment& piece) {
    const DenseMatrix decoded(slab.decode(piece));
    part.weight = &decoded;
    enqueue(context, part);
  });
}

void multiply_tiled(const Context& context, const LinearOp& op, const Segment& weights) {
  const int splits = splits_for(context.stream.device(), op.in.rows, weights);
  if (splits == 1 && tiles_can_finish(op)) {
    multiply_tiles(context.stream, op, weights, 1);
    return;
  }
  const Tensor products = context.scratch.take(DType::f32, splits * op.in.rows, weights.strips() * kStripRows);
  multiply_tiles(context.stream, {.in = op.in, .out = products}, weights, splits);
  finish_linear(context.stream, op, products.col_slice(0, weights.rows));
}

void multiply(const Context& context, LinearOp op, const Segment& weights, bool rounds_input) {
  const Scheme scheme = weights.format.scheme;
  const bool rounds = rounds_input && takes_rounded_input(scheme);
  const bool has_codec = weights.format.is_packed() && context.dtype != DType::f32;
  const auto has_few_rows = [&] {
    return has_codec && suits_few_rows_kernel(context.stream.device(), context.dtype, op, weights);
  };
  if (!has_few_rows() && (op.norm.enabled || op.in.dtype != context.dtype)) {
    op.in = normalized(context, op.in, op.norm);
    op.norm = {};
  }
  if (has_few_rows()) {
    multiply_few_rows(context.stream, context.dtype, op, weights, rounds);
    return;
  }

  if (rounds) op.in = rounded(context, op.in, scheme);
  if (op.in.rows >= kLeastWarpgroupRows && is_packed(op.in) && (!op.gated || op.out.cols % kStripRows == 0) &&
      suits_warpgroups(context, weights)) {
    multiply_by_warpgroups(context, op, weights);
  } else if (has_codec && op.in.rows <= kMostTiledRows && is_packed(op.in)) {
    multiply_tiled(context, op, weights);
  } else {
    multiply_decoded(context, op, weights);
  }
}

}  // namespace

Tensor rounded(const Context& context, const Tensor& in, Scheme scheme) {
  const Tensor out = context.scratch.take(context.dtype, in.rows, in.cols);
  round_rows(context.stream, scheme, in, out);
  return out;
}

void enqueue_packed(const Context& context, const EmbedOp& op) {
  embed_rows(context.stream, op, as_packed(op.table)->segments_on_device());
}

void enqueue_packed(const Context& context, const LinearOp& op) {
  if (op.in.rows == 0) return;
  const PackedMatrix& matrix = *as_packed(op.weight);
  multiply_by_pieces(context, op, matrix.segments(), [&](const LinearOp& part, const Segment& segment) {
    multiply(context, part, segment, matrix.rounds_input());
  });
}

void enqueue_packed(const Context& context, const MixOp& op) {
  if (op.out.rows == 0) return;
  const std::span<const Segment> segments = as_packed(op.table)->segments();
  if (segments.size() == 1 && !segments[0].has_factors() && is_packed(op.shares) &&
      suits_warpgroups(context, segments[0])) {
    mix_by_warpgroups(context, op, segments[0]);
    return;
  }
  Slab slab(context);
  for (const Segment& segment : segments) {
    for (const Segment& piece : slabs_of(segment, context.dtype)) {
      context.blas.multiply({.in = op.shares.col_slice(piece.first_row, piece.rows),
                             .weight = slab.decode(piece),
                             .transposed = false,
                             .scale = op.scale,
                             .accumulate = piece.first_row > 0,
                             .out = op.out});
    }
  }
}

}  // namespace impasto::cuda
