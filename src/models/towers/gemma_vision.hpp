#pragma once

#include <span>
#include <vector>

#include "models/attention.hpp"
#include "models/towers/axial_rope.hpp"
#include "models/towers/gemma_parts.hpp"

namespace impasto {

/// How Gemma 4 cuts up a picture: into patches, line by line, of which a square makes one token.
struct GemmaPatches {
  explicit GemmaPatches(const Config& vision_config);

  int token_side() const { return size * pool; }
  /// The numbers in a patch: for each pixel, its channels.
  int values() const { return 3 * size * size; }

  int size;
  int pool;
  int most_per_side;
};

/// Gemma 4's vision_tower and embed_vision.
class GemmaVision {
 public:
  GemmaVision(const Config& config, const Weights& parent, int hidden);

  /// The tokens' embeddings, for the patches of a picture that is `columns` patches wide, with values from 0 to 1.
  Tensor operator()(Pass& pass, std::span<const float> pixels, int columns) const;

 private:
  struct Layer {
    Norm input_layernorm;
    ClippedLinear q_proj;
    ClippedLinear k_proj;
    ClippedLinear v_proj;
    ClippedLinear o_proj;
    Norm q_norm;
    Norm k_norm;
    Norm post_attention_layernorm;
    Norm pre_feedforward_layernorm;
    ClippedLinear gate_proj;
    ClippedLinear up_proj;
    ClippedLinear down_proj;
    Norm post_feedforward_layernorm;
  };

  Layer load_layer(const Config& config, const Weights& weights) const;
  Tensor embed(Pass& pass, std::span<const float> pixels, std::span<const AxialRope::Place> places) const;
  void add_attention(Pass& pass, const Layer& layer, const GroupAttention& attend, const Turns& turns, Tensor x) const;
  void add_feed_forward(Pass& pass, const Layer& layer, Tensor x) const;
  Tensor pool(Pass& pass, Tensor x, int columns) const;

  GemmaPatches patches_;
  int width_;
  float epsilon_;
  Heads heads_;
  Curve activation_;
  AxialRope rope_;
  MultimodalEmbedder embed_vision_;
  Linear input_proj_;
  const Matrix* position_embedding_table_ = nullptr;  // the columns' rows, then the lines'
  std::vector<Layer> layers_;
  Tensor negative_std_bias_;  // absent, with std_scale_, unless the tower standardizes
  Tensor std_scale_;
};

}  // namespace impasto
