#pragma once

#include <limits>
#include <string_view>

#include "models/media_pass.hpp"
#include "models/weights.hpp"

// What Gemma 4's vision and audio towers have in common.

namespace impasto {

/// A product whose input and output may be held to the ranges seen in training.
class ClippedLinear {
 public:
  ClippedLinear() = default;
  ClippedLinear(const Weights& module, int outputs, int inputs, bool is_clipped);

  /// In the activation type, for attention or another product to read.
  Tensor project(Pass& pass, Tensor in) const { return write(pass, in, pass.activations(in.rows, weight_->rows())); }
  /// In float32.
  Tensor operator()(Pass& pass, Tensor in) const { return write(pass, in, pass.floats(in.rows, weight_->rows())); }

 private:
  struct Range {
    float low = -std::numeric_limits<float>::infinity();
    float high = std::numeric_limits<float>::infinity();

    bool operator==(const Range&) const = default;
  };

  static Range load_range(const Weights& module, std::string_view low, std::string_view high);
  Tensor write(Pass& pass, Tensor in, Tensor out) const;

  const Matrix* weight_ = nullptr;
  Range input_;
  Range output_;
};

/// Takes a tower's rows into the text model's embeddings.
class MultimodalEmbedder {
 public:
  MultimodalEmbedder(const Weights& module, int hidden, int width, float epsilon);

  Tensor operator()(Pass& pass, Tensor x) const { return pass.linear(x, norm_, embedding_projection_); }

 private:
  Norm norm_;
  Linear embedding_projection_;
};

}  // namespace impasto
