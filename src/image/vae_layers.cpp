#include "image/vae_layers.hpp"

#include <array>
#include <cmath>

#include "models/media_pass.hpp"

namespace impasto {
namespace {

constexpr float kEpsilon = 1e-6F;

}  // namespace

PlaneRoom::PlaneRoom(Pass& pass, size_t elements)
    : memory_(pass.activations(static_cast<int>(elements / kStep), kStep)) {}

Plane PlaneRoom::opposite(const Plane& other, int width, int height, int channels, size_t skipped) const {
  const int pixels = width * height;
  const auto before = static_cast<int>(round_up(skipped, kStep) / kStep);
  const auto own = static_cast<int>(taken(pixels, channels) / kStep);
  const int first = other.pixels.data == memory_.data ? memory_.rows - before - own : before;
  return {Tensor::dense(memory_.at(first), memory_.dtype, pixels, channels), width};
}

Plane PlaneRoom::convolve(Pass& pass, const Convolution& convolution, const Plane& in) const {
  const Plane out =
      opposite(in, convolution.output_side(in.width), convolution.output_side(in.height()), convolution.outputs());
  pass.phase("autoencoder convolutions");
  convolution.write(pass, in, out.pixels);
  return out;
}

GroupNorm::GroupNorm(const Weights& module, int channels, int groups)
    : groups_(groups),
      norm_(Norm::layer(kEpsilon, module.vector("weight", channels), module.vector("bias", channels))) {}

void GroupNorm::write(Pass& pass, Tensor in, Activation activation, Tensor out) const {
  pass.phase("autoencoder norms");
  pass.add(GroupNormOp{.in = in, .groups = groups_, .norm = norm_, .activation = activation, .out = out});
  pass.phase("autoencoder convolutions");
}

Resnet::Resnet(const Weights& module, int outputs, int inputs, int groups)
    : inputs_(inputs),
      norm1_(module / "norm1", inputs, groups),
      conv1_(module / "conv1", outputs, inputs),
      norm2_(module / "norm2", outputs, groups),
      conv2_(module / "conv2", outputs, outputs) {
  if (inputs != outputs) conv_shortcut_.emplace(module / "conv_shortcut", outputs, inputs, Window{1, 1, 0});
}

size_t Resnet::room(size_t pixels) const {
  return PlaneRoom::taken(pixels, inputs_) + 2 * PlaneRoom::taken(pixels, conv1_.outputs());
}

Plane Resnet::operator()(Pass& pass, const PlaneRoom& room, const Plane& x) const {
  const int outputs = conv1_.outputs();
  const Plane far =
      conv_shortcut_ ? room.convolve(pass, *conv_shortcut_, x) : room.opposite(x, x.width, x.height(), outputs);
  const Plane hidden = room.opposite(x, x.width, x.height(), outputs, far.pixels.elements());
  // Once a shortcut has read the input, the norm may overwrite it.
  const Plane& normed = conv_shortcut_ ? x : far;
  const Plane& sum = conv_shortcut_ ? far : x;
  norm1_.write(pass, x.pixels, Activation::silu, normed.pixels);
  conv1_.write(pass, normed, hidden.pixels);
  norm2_.write(pass, hidden.pixels, Activation::silu, hidden.pixels);
  conv2_.write(pass, hidden, sum.pixels, true);
  return sum;
}

PlaneAttention::PlaneAttention(const Weights& module, int channels, int groups)
    : group_norm_(module / "group_norm", channels, groups),
      to_qkv_(module.linear({{"to_q", channels}, {"to_k", channels}, {"to_v", channels}}, channels, true, Role::exact)),
      to_out_(module.linear({{"to_out.0", channels}}, channels, true, Role::exact)) {}

void PlaneAttention::add_to(Pass& pass, Tensor x) const {
  const Pass::Scope scope(pass);
  const int channels = x.cols;
  const Tensor hidden = pass.activations(x.rows, channels);
  group_norm_.write(pass, x, Activation::none, hidden);
  pass.phase("autoencoder attention");
  const Tensor qkv = pass.project(hidden, {}, to_qkv_);
  const auto part = [&](int index) { return qkv.col_slice(index * channels, channels); };
  const GroupAttention attend(pass, std::array{x.rows}, {.count = 1, .size = channels});
  attend(pass, part(0), part(1), part(2), 1 / std::sqrt(static_cast<float>(channels)), hidden);
  map(pass, {.in = pass.project(hidden, {}, to_out_), .addend = x, .out = x});
}

}  // namespace impasto
