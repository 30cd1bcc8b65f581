#include "backend/cpu/media_ops.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "backend/group_statistics.hpp"

namespace impasto::cpu {
namespace {

/// A row is mapped in pieces that stay in the first cache.
constexpr int kPieceCols = 1024;
/// Float32 sums run over this many rows, and are then added in double precision.
constexpr int kSummedRows = 256;

void apply_curve(const Kernels& kernels, Curve curve, const float* in, int count, float* out) {
  switch (curve) {
    case Curve::none: std::copy_n(in, count, out); break;
    case Curve::silu: kernels.activate(Activation::silu, in, nullptr, count, out); break;
    case Curve::gelu_tanh: kernels.activate(Activation::gelu_tanh, in, nullptr, count, out); break;
    case Curve::gelu:
      std::transform(in, in + count, out, [](float x) { return x * std::erfc(-x / std::numbers::sqrt2_v<float>) / 2; });
      break;
    case Curve::sigmoid: std::transform(in, in + count, out, [](float x) { return 1 / (1 + std::exp(-x)); }); break;
    case Curve::relu: std::transform(in, in + count, out, [](float x) { return std::max(x, 0.0F); }); break;
    case Curve::tanh: std::transform(in, in + count, out, [](float x) { return std::tanh(x); }); break;
  }
}

void map_piece(const Kernels& kernels, const MapOp& op, int row, int col, int count) {
  const auto piece_of = [&](const Tensor& tensor) { return tensor.row<float>(tensor.rows > 1 ? row : 0) + col; };
  std::array<float, kPieceCols> piece;
  float* y = piece.data();
  apply_curve(kernels, op.curve, piece_of(op.in), count, y);
  if (op.factor) kernels.activate(Activation::none, y, piece_of(op.factor), count, y);
  if (op.addend) {
    kernels.add_scaled(piece_of(op.addend), y, op.scale, count, y);
  } else {
    kernels.scale(y, op.scale, count, y);
  }
  std::transform(y, y + count, piece_of(op.out), [offset = op.offset, low = op.low, high = op.high](float x) {
    return std::min(std::max(x + offset, low), high);
  });
}

void turn(const Kernels& kernels, const Turns& turns, int row, float* head) {
  const float* cosines = turns.cosines.row<float>(row);
  const float* sines = turns.sines.row<float>(row);
  const ptrdiff_t pairs = turns.cosines.cols;
  const int distance = turns.pair_distance;
  if (distance > 1) {
    for (ptrdiff_t pair = 0; pair < pairs; pair += distance) {
      kernels.rotate(head + 2 * pair, head + 2 * pair + distance, cosines + pair, sines + pair, distance);
    }
    return;
  }
  for (ptrdiff_t pair = 0; pair < pairs; ++pair) {
    const float x = head[2 * pair];
    const float y = head[2 * pair + 1];
    head[2 * pair] = x * cosines[pair] - y * sines[pair];
    head[2 * pair + 1] = x * sines[pair] + y * cosines[pair];
  }
}

void gather_patch(const ConvolveOp& op, int pixel, float* patch) {
  const int size = op.window.size;
  for (int tap = 0; tap < size * size; ++tap, patch += op.in.cols) {
    if (const int source = op.source_of(pixel, tap); source >= 0) {
      std::copy_n(op.in.row<float>(source), op.in.cols, patch);
    } else {
      std::fill_n(patch, op.in.cols, 0.0F);
    }
  }
}

void sum_rows(const Tensor& in, int first_row, float* sums, float* squares) {
  const int cols = in.cols;
  const float* pivots = in.row<float>(0);
  std::fill_n(sums, cols, 0.0F);
  std::fill_n(squares, cols, 0.0F);
  for (int row = first_row; row < std::min(in.rows, first_row + kSummedRows); ++row) {
    const float* x = in.row<float>(row);
    for (int col = 0; col < cols; ++col) {
      const float distance = x[col] - pivots[col];
      sums[col] += distance;
      squares[col] += distance * distance;
    }
  }
}

void attend_locally(const Kernels& kernels, const LocalAttentionOp& op, int row, int head, float* scores) {
  const int size = op.q.cols / op.heads;
  const auto head_of = [&](const Tensor& tensor, int index) {
    return static_cast<float*>(tensor.at(index, head * size));
  };
  const int seen = std::min(row + 1, op.distances.rows);
  const float* query = head_of(op.q, row);
  std::array<float, kMostHeadSize> key;
  for (int distance = 0; distance < seen; ++distance) {
    kernels.add_scaled(head_of(op.k, row - distance), head_of(op.distances, distance), 1, size, key.data());
    scores[distance] = op.soft_cap * std::tanh(std::inner_product(query, query + size, key.data(), 0.0F) / op.soft_cap);
  }
  const float peak = *std::max_element(scores, scores + seen);
  float total = 0;
  float* out = head_of(op.out, row);
  std::fill_n(out, size, 0.0F);
  for (int distance = 0; distance < seen; ++distance) {
    const float share = std::exp(scores[distance] - peak);
    total += share;
    kernels.add_scaled(out, head_of(op.v, row - distance), share, size, out);
  }
  kernels.scale(out, 1 / total, size, out);
}

}  // namespace

void MediaOps::run(const MapOp& op) {
  const int cols = op.out.cols;
  workers_.for_each_row(op.out.rows, cols, [&](int row) {
    for (int col = 0; col < cols; col += kPieceCols) {
      map_piece(workers_.kernels(), op, row, col, std::min(kPieceCols, cols - col));
    }
  });
}

void MediaOps::run(const RotateOp& op) {
  const Kernels& kernels = workers_.kernels();
  const int in_size = op.in.cols / op.heads;
  const int out_size = op.out.cols / op.heads;
  workers_.for_each_row(op.out.rows, op.in.cols, [&](int row) {
    std::array<float, kMostHeadSize> values{};
    for (int head = 0; head < op.heads; ++head) {
      kernels.normalize(static_cast<const float*>(op.in.at(row, head * in_size)), in_size, op.norm, values.data());
      if (op.turns.cosines) turn(kernels, op.turns, row, values.data());
      std::copy_n(values.begin(), out_size, static_cast<float*>(op.out.at(row, head * out_size)));
    }
  });
}

/// A band of patches at a time is laid out in rows for a product.
void MediaOps::run(const ConvolveOp& op) {
  const int depth = op.weight->cols();
  const int band = std::min(op.out.rows, 2 * kBlockRows * workers_.threads());
  auto* memory = scratch_.reserve<float>(static_cast<size_t>(band) * depth);
  for (int first = 0; first < op.out.rows; first += band) {
    const Tensor patches = Tensor::dense(memory, DType::f32, std::min(band, op.out.rows - first), depth);
    workers_.for_each_row(patches.rows, depth,
                          [&](int row) { gather_patch(op, first + row, patches.row<float>(row)); });
    linear_.run({.in = patches,
                 .weight = op.weight,
                 .bias = op.bias,
                 .accumulate = op.accumulate,
                 .out = op.out.row_slice(first, patches.rows)});
  }
}

void MediaOps::run(const GroupNormOp& op) {
  const Kernels& kernels = workers_.kernels();
  const int cols = op.in.cols;
  const int parts = divide_up(op.in.rows, kSummedRows);
  const Rows sums{scratch_.reserve<float>(size_t{2} * (parts + 1) * cols), cols};
  const Rows squares = sums.from(parts, 0);
  float* gains = squares[parts];
  float* offsets = squares[parts + 1];
  workers_.for_each(
      parts, 0, [&](int part, float* /*scratch*/) { sum_rows(op.in, part * kSummedRows, sums[part], squares[part]); });

  const int group_cols = cols / op.groups;
  for (int first = 0; first < cols; first += group_cols) {
    GroupStatistics group;
    for (int part = 0; part < parts; ++part) {
      const int rows = std::min(kSummedRows, op.in.rows - part * kSummedRows);
      for (int col = first; col < first + group_cols; ++col) {
        group.add(rows, op.in.row<float>(0)[col], sums[part][col], squares[part][col]);
      }
    }
    for (int col = first; col < first + group_cols; ++col) {
      gains[col] = op.norm.weight.row<float>(0)[col] / std::sqrt(group.variance() + op.norm.epsilon);
      offsets[col] = op.norm.bias.row<float>(0)[col] - group.mean() * gains[col];
    }
  }
  workers_.for_each_row(op.in.rows, cols, [&](int row) {
    auto* out = op.out.row<float>(row);
    kernels.activate(Activation::none, op.in.row<float>(row), gains, cols, out);
    kernels.add_scaled(out, offsets, 1, cols, out);
    kernels.activate(op.activation, out, nullptr, cols, out);
  });
}

void MediaOps::run(const LocalAttentionOp& op) {
  workers_.for_each(op.out.rows, op.distances.rows, [&](int row, float* scores) {
    for (int head = 0; head < op.heads; ++head) attend_locally(workers_.kernels(), op, row, head, scores);
  });
}

}  // namespace impasto::cpu
