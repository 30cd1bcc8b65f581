#pragma once

#include <array>
#include <span>
#include <vector>

#include "core/config.hpp"
#include "models/convolution.hpp"
#include "models/towers/gemma_parts.hpp"

namespace impasto {

/// Gemma 4's audio_tower, a causal conformer, and embed_audio.
class GemmaAudio {
 public:
  static constexpr int kFramesPerToken = 4;

  /// The channels after each of the two convolutions. A frame must have as many bands as the first.
  static std::array<int, 2> read_channels(const Config& config);

  GemmaAudio(const Config& config, const Weights& parent, int hidden);

  /// The tokens' embeddings, for the frames of a spectrogram.
  Tensor operator()(Pass& pass, std::span<const float> frames) const;

 private:
  struct Subsampling {
    Convolution conv;
    Norm norm;
  };

  struct FeedForward {
    Norm pre_layer_norm;
    ClippedLinear ffw_layer_1;
    ClippedLinear ffw_layer_2;
    Norm post_layer_norm;  ///< Times residual_weight.
  };

  struct SelfAttention {
    Norm norm_pre_attn;
    ClippedLinear q_proj;
    ClippedLinear k_proj;
    ClippedLinear v_proj;
    Linear relative_k_proj;
    Tensor query_scales;
    ClippedLinear post;
    Norm norm_post_attn;
  };

  struct LightConvolution {
    Norm pre_layer_norm;
    ClippedLinear linear_start;
    std::vector<Tensor> depthwise_conv1d;  ///< For the row itself, the one before it, and so on.
    Norm conv_norm;
    ClippedLinear linear_end;
  };

  struct Layer {
    FeedForward feed_forward1;
    SelfAttention self_attn;
    LightConvolution lconv1d;
    FeedForward feed_forward2;
    Norm norm_out;
  };

  FeedForward load_feed_forward(const Config& config, const Weights& weights) const;
  SelfAttention load_attention(const Weights& layer) const;
  LightConvolution load_convolution(const Config& config, const Weights& weights) const;
  Tensor load_distances(const Config& config, WeightStore& store) const;

  Tensor subsample(Pass& pass, std::span<const float> frames) const;
  Tensor clip(Pass& pass, Tensor x) const;
  void add_feed_forward(Pass& pass, const FeedForward& weights, Tensor x) const;
  void add_attention(Pass& pass, const SelfAttention& weights, Tensor x) const;
  void add_convolution(Pass& pass, const LightConvolution& weights, Tensor x) const;

  int width_;
  int heads_;
  int bands_;
  float epsilon_;
  float gradient_clipping_;
  float attention_logit_cap_;
  bool is_clipped_;
  Curve activation_;
  MultimodalEmbedder embed_audio_;
  std::vector<Subsampling> subsampling_;
  Linear input_proj_linear_;
  Tensor distances_;
  std::vector<Layer> layers_;
  Linear output_proj_;
};

}  // namespace impasto
