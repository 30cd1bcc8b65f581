#pragma once

#include <cstdint>
#include <limits>

#include "backend/ops.hpp"

// The operations that towers, image transformers and autoencoders need besides those of ops.hpp, under the same rules.
// A picture is a tensor with a row for each pixel, line after line, and a column for each channel.

namespace impasto {

enum class Curve : uint8_t { none, silu, gelu, gelu_tanh, sigmoid, relu, tanh };

/// out = clamp(curve(in) * factor * scale + addend + offset, low, high), element by element. NaNs stay NaNs.
/// `out` may be any of the others.
struct MapOp {
  Tensor in;
  Curve curve = Curve::none;
  Tensor factor;  ///< Optional, as is the addend. Each has as many rows as `in`, or one for all.
  float scale = 1;
  Tensor addend;
  float offset = 0;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  Tensor out;

  bool operator==(const MapOp&) const = default;
};

/// The turns of each row of a pass, for positions along several axes. A head is cut into runs of 2 * pair_distance, and
/// in each run elements i and i + pair_distance are a pair. Pairs are counted run after run.
struct Turns {
  Tensor cosines;  ///< f32 [rows, head size / 2], as are the sines. Absent for no rotation.
  Tensor sines;
  int pair_distance = 0;  ///< It divides half a head.

  Turns row_slice(int first, int count) const {
    return {cosines.row_slice(first, count), sines.row_slice(first, count), pair_distance};
  }
  bool operator==(const Turns&) const = default;
};

/// Each head goes through the norm, and then each pair (x, y) becomes (x cos - y sin, x sin + y cos).
/// `out` may be `in`. Or its heads may be of another size: they are then cut short, or filled up with zeros.
struct RotateOp {
  Tensor in;  ///< Heads are of an even size, at most kMostHeadSize, in `out` too.
  int heads = 0;
  Norm norm;  ///< An RMSNorm with no bias.
  Turns turns;
  Tensor out;

  bool operator==(const RotateOp&) const = default;
};

/// Which pixels a square kernel meets. Output (y, x) has its first tap at (y, x) * stride - padding, and whatever lies
/// outside the input, on any side, is zero.
struct Window {
  int size = 3;
  int stride = 1;
  int padding = 1;
  bool upsamples = false;  ///< Each pixel of the input first becomes 2 by 2.

  bool operator==(const Window&) const = default;
};

/// A convolution of one picture.
struct ConvolveOp {
  Tensor in;
  int in_width = 0;
  Window window;
  const Matrix* weight = nullptr;  ///< Plain. A row is the kernel's lines, of taps, of input channels.
  Tensor bias;                     ///< f32 vector, optional.
  bool accumulate = false;         ///< Adds to `out`.
  int out_width = 0;
  Tensor out;

  /// The row of `in` that a tap meets for a row of `out`, or -1 for zeros.
  constexpr int source_of(int pixel, int tap) const {
    const int shift = window.upsamples ? 1 : 0;
    const int y = (pixel / out_width * window.stride + tap / window.size - window.padding) >> shift;
    const int x = (pixel % out_width * window.stride + tap % window.size - window.padding) >> shift;
    return x >= 0 && x < in_width && y >= 0 && y * in_width < in.rows ? y * in_width + x : -1;
  }
  bool operator==(const ConvolveOp&) const = default;
};

/// out = activation(norm(in)), where a LayerNorm takes its mean and variance over all rows of each of `groups` equal
/// runs of columns. `out` may be `in`.
struct GroupNormOp {
  Tensor in;
  int groups = 1;
  Norm norm;  ///< With a weight and a bias.
  Activation activation = Activation::none;
  Tensor out;

  bool operator==(const GroupNormOp&) const = default;
};

/// A conformer's attention. Row i sees row i - d, if there is one, for each row d of `distances`. In each head the
/// score is soft_cap * tanh(q[i] . (k[i - d] + distances[d]) / soft_cap).
struct LocalAttentionOp {
  Tensor q;  ///< All are [rows, heads * head size], with heads of at most kMostHeadSize.
  Tensor k;
  Tensor v;
  Tensor distances;
  int heads = 0;
  float soft_cap = 1;
  Tensor out;

  bool operator==(const LocalAttentionOp&) const = default;
};

}  // namespace impasto
