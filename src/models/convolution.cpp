#include "models/convolution.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "core/error.hpp"

namespace impasto {
namespace {

std::vector<int> sizes_in(const KernelShape& shape, Channels order) {
  std::vector<int> sizes{shape.outputs};
  sizes.insert(sizes.end(), shape.taps.begin(), shape.taps.end());
  sizes.insert(order == Channels::first ? sizes.begin() + 1 : sizes.end(), shape.inputs);
  return sizes;
}

int row_size(const Weights& module, const KernelShape& shape) {
  constexpr double kMostSize = 1 << 24;
  const double size = std::accumulate(shape.taps.begin(), shape.taps.end(), 1.0 * shape.inputs, std::multiplies());
  if (size > kMostSize) {
    fail(ErrorKind::bad_checkpoint,
         "config.json gives tensor {} more than 2^24 values for each output; check its sizes",
         quote(module.path("weight")));
  }
  return static_cast<int>(size);
}

/// Transposes each of the consecutive matrices in `values`.
std::vector<float> transpose_each(const std::vector<float>& values, size_t rows, size_t cols) {
  std::vector<float> transposed(values.size());
  for (size_t first = 0; first < values.size(); first += rows * cols) {
    const float* in = &values[first];
    float* out = &transposed[first];
    for (size_t row = 0; row < rows; ++row) {
      for (size_t col = 0; col < cols; ++col) out[col * rows + row] = in[row * cols + col];
    }
  }
  return transposed;
}

}  // namespace

std::vector<float> kernel_values(const Weights& module, const KernelShape& shape, Channels order) {
  const int taps = row_size(module, shape) / shape.inputs;
  const std::vector<int64_t> found = module.store().shape(module.path("weight"));
  const auto fits = [&](Channels tried) { return std::ranges::equal(found, sizes_in(shape, tried)); };
  const Channels stored = fits(Channels::last) && !fits(Channels::first) ? Channels::last : Channels::first;
  std::vector<int> sizes = sizes_in(shape, stored);
  const int cols = sizes.back();
  sizes.pop_back();
  std::vector<float> values = module.store().values({module.path("weight"), std::move(sizes)}, cols, 0);
  if (stored == order) return values;
  return stored == Channels::first ? transpose_each(values, shape.inputs, taps)
                                   : transpose_each(values, taps, shape.inputs);
}

Linear load_kernel(const Weights& module, const KernelShape& shape, Channels order) {
  WeightStore& store = module.store();
  const int cols = row_size(module, shape);
  const Part flat{module.path("weight"), {shape.outputs}};
  return {store.is_random() ? store.matrix({&flat, 1}, cols, Role::exact)
                            : store.computed(kernel_values(module, shape, order), cols),
          shape.has_bias ? module.vector("bias", shape.outputs) : Tensor{}};
}

Convolution::Convolution(const Weights& module, int outputs, int inputs, Window window, bool has_bias)
    : window_(window),
      kernel_(load_kernel(module, {outputs, inputs, {window.size, window.size}, has_bias}, Channels::last)) {}

int Convolution::output_side(int side) const {
  return ((window_.upsamples ? 2 * side : side) + window_.stride - 1) / window_.stride;
}

Plane Convolution::operator()(Pass& pass, const Plane& in) const {
  const int width = output_side(in.width);
  const Tensor out = pass.floats(output_side(in.height()) * width, outputs());
  write(pass, in, out);
  return {out, width};
}

void Convolution::write(Pass& pass, const Plane& in, Tensor out, bool accumulate) const {
  pass.add(ConvolveOp{.in = in.pixels,
                      .in_width = in.width,
                      .window = window_,
                      .weight = kernel_.weight,
                      .bias = kernel_.bias,
                      .accumulate = accumulate,
                      .out_width = output_side(in.width),
                      .out = out});
}

}  // namespace impasto
