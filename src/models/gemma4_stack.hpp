#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "models/transformer.hpp"

namespace impasto {

/// The embedding table and the layers of Gemma 4, on which DiffusionGemma is built too.
class Gemma4Stack {
 public:
  /// The parts that only some of these models have.
  struct Variant {
    bool has_experts = false;
    bool global_keys_are_values = false;
    int per_layer_width = 0;  ///< Of the input that each layer gets straight from the token. 0 for none.
    /// Modules with a second `layer_scalar` per layer, which rows choose by their scalar index.
    std::optional<Weights> second_scalars;
    /// For a drafter, whose layers have only queries: where each finds its keys and values.
    std::function<CachePlace(const Heads& heads, bool is_sliding)> foreign_cache;
  };

  Gemma4Stack(const Config& config, const Weights& model, const Variant& variant);

  /// Runs the layers on `x`, in place.
  void run(Pass& pass, Tensor x, Tensor scalar_index = {}) const;
  std::vector<CachePlace> places() const { return cache_places(layers_); }

  TransformerSizes sizes;
  NetworkShape shape;
  Activation activation;
  const Matrix* embed_tokens = nullptr;
  float embed_scale = 1;
  Norm norm;

 private:
  struct ExpertBranch {
    Norm post_feedforward_layernorm_1;
    Norm router_norm;
    Norm pre_feedforward_layernorm_2;
    Experts experts;
    Norm post_feedforward_layernorm_2;
  };

  struct PerLayerBranch {
    Linear per_layer_input_gate;
    Linear per_layer_projection;
    Norm post_per_layer_input_norm;
  };

  struct Layer {
    Norm input_layernorm;
    Attention self_attn;
    Norm post_attention_layernorm;
    Norm pre_feedforward_layernorm;
    Mlp mlp;
    std::optional<ExpertBranch> moe;
    Norm post_feedforward_layernorm;
    std::optional<PerLayerBranch> per_layer;
    Tensor layer_scalars;
  };

  struct PerLayerInputs {
    const Matrix* embed_tokens_per_layer = nullptr;
    float embed_scale = 1;
    Token media_token = 0;  ///< What a medium's rows look up.
    Linear per_layer_model_projection;
    Norm per_layer_projection_norm;
  };

  Attention load_attention(const Config& config, const Weights& weights, int index, const std::vector<bool>& sliding,
                           const Variant& variant);
  ExpertBranch load_expert_branch(const Config& config, const Weights& weights) const;
  PerLayerInputs load_per_layer_inputs(const Config& config, const Weights& model, int width) const;
  Tensor per_layer_inputs(Pass& pass, const PerLayerInputs& weights, Tensor x) const;
  static Tensor feed_forward(Pass& pass, const Layer& layer, Tensor x);

  int first_shared_layer_;  // from here on, a layer reads the cache of the last earlier one of its type
  std::vector<Layer> layers_;
  std::optional<PerLayerInputs> per_layer_;
};

}  // namespace impasto
