#pragma once

#include <cstdint>
#include <vector>

#include "models/weights.hpp"

namespace impasto {

/// Where the input channels are in a row of a kernel's matrix: before its taps, as in PyTorch, or after, as in MLX.
enum class Channels : uint8_t { first, last };

struct KernelShape {
  int outputs = 0;
  int inputs = 0;
  std::vector<int> taps;  ///< Along each of its axes.
  bool has_bias = true;
};

/// A module's `weight`, stored in either order, with a row for each output. A shape that fits both is PyTorch's.
std::vector<float> kernel_values(const Weights& module, const KernelShape& shape, Channels order);
/// The same as a product with its `bias`, for patches that are already flattened.
Linear load_kernel(const Weights& module, const KernelShape& shape, Channels order);

/// A tensor with a row for each pixel, line after line.
struct Plane {
  Tensor pixels;
  int width = 0;

  int height() const { return pixels.rows / width; }
};

class Convolution {
 public:
  /// After the last line and column there is as much padding as makes the output 1 / stride of the input, rounded up.
  Convolution(const Weights& module, int outputs, int inputs, Window window = {}, bool has_bias = true);

  int outputs() const { return kernel_.weight->rows(); }
  /// The output's width for the input's, or its height.
  int output_side(int side) const;

  /// Into new f32 scratch.
  Plane operator()(Pass& pass, const Plane& in) const;
  /// Into `out`, or added to it.
  void write(Pass& pass, const Plane& in, Tensor out, bool accumulate = false) const;

 private:
  Window window_;
  Linear kernel_;
};

}  // namespace impasto
