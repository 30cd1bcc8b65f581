#pragma once

#include <cstddef>
#include <optional>

#include "models/convolution.hpp"

namespace impasto {

/// One stretch of scratch memory for the planes of an autoencoder, which are far too large to leave behind. A layer has
/// its input at one end, and puts its output at the other and anything else between the two.
class PlaneRoom {
 public:
  /// The elements that a plane takes.
  static size_t taken(size_t pixels, int channels) { return round_up(pixels * channels, kStep); }

  PlaneRoom(Pass& pass, size_t elements);

  /// At the end at which `other` is not, after `skipped` elements.
  Plane opposite(const Plane& other, int width, int height, int channels, size_t skipped = 0) const;
  /// The convolution of `in`, opposite it.
  Plane convolve(Pass& pass, const Convolution& convolution, const Plane& in) const;

 private:
  static constexpr int kStep = 128;  ///< It keeps every plane aligned.

  Tensor memory_;
};

class GroupNorm {
 public:
  GroupNorm(const Weights& module, int channels, int groups);

  void write(Pass& pass, Tensor in, Activation activation, Tensor out) const;

 private:
  int groups_;
  Norm norm_;
};

/// diffusers' ResnetBlock2D.
class Resnet {
 public:
  Resnet(const Weights& module, int outputs, int inputs, int groups);

  /// What it needs of a PlaneRoom, with its input.
  size_t room(size_t pixels) const;
  Plane operator()(Pass& pass, const PlaneRoom& room, const Plane& x) const;

 private:
  int inputs_;
  GroupNorm norm1_;
  Convolution conv1_;
  GroupNorm norm2_;
  Convolution conv2_;
  std::optional<Convolution> conv_shortcut_;
};

/// One head as wide as the plane, over all its pixels.
class PlaneAttention {
 public:
  PlaneAttention(const Weights& module, int channels, int groups);

  void add_to(Pass& pass, Tensor x) const;

 private:
  GroupNorm group_norm_;
  Linear to_qkv_;
  Linear to_out_;
};

}  // namespace impasto
