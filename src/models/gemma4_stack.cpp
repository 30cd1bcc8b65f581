#include "models/gemma4_stack.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/error.hpp"
#include "models/gemma.hpp"
#include "models/rope.hpp"

namespace impasto {
namespace {

constexpr TransformerSizes kGemma4Defaults{
    .vocabulary = 262144, .hidden = 2304, .layers = 30, .context = 131072, .heads = {8, 4, 256}};

/// Global layers have heads of their own, which a config gives in two keys or layer by layer.
Heads read_layer_heads(const Config& config, int index, bool is_sliding, bool keys_are_values, Heads heads) {
  const Config by_layer = config.child("per_layer_config");
  if (config.has("per_layer_config")) {
    for (const std::string& key : by_layer.keys()) {
      if (key == fmt::format("{:0{}}", index, key.size())) return Heads::read(by_layer.child(key), 0, heads);
    }
  } else if (!is_sliding) {
    heads.size = config.size("global_head_dim", 512);
    if (keys_are_values) heads.keys = config.size("num_global_key_value_heads", heads.keys);
    heads.check();
  }
  return heads;
}

Rope load_layer_rope(const Config& config, WeightStore& store, bool is_sliding, int head_size, int context) {
  static const Config kUsual = Config::parse(
      R"({"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}})", "the defaults");
  const Config ropes = config.has("rope_parameters") ? config.child("rope_parameters") : kUsual;
  return load_rope(store, ropes.child(is_sliding ? "sliding_attention" : "full_attention"), head_size,
                   is_sliding ? 1e4F : 1e6F, context);
}

/// The batch's tokens, with `filler` in the rows of media.
Tensor tokens_of_text(Pass& pass, Token filler) {
  const Batch& batch = pass.batch();
  if (batch.media.empty()) return pass.tokens();
  std::vector<Token> tokens = batch.tokens;
  for (const auto& [first_row, features] : batch.media) std::fill_n(tokens.begin() + first_row, features.rows, filler);
  return pass.input<Token>(tokens);
}

}  // namespace

Gemma4Stack::Gemma4Stack(const Config& config, const Weights& model, const Variant& variant)
    : sizes(TransformerSizes::read(config, kGemma4Defaults)),
      shape{sizes.vocabulary, sizes.context},
      activation(read_activation(config, "hidden_activation", Activation::gelu_tanh)),
      embed_tokens(model.embedding("embed_tokens", sizes.vocabulary, sizes.hidden)),
      embed_scale(embedding_scale(sizes.hidden, model.store().dtype())),
      norm(model.rms_norm("norm", sizes.hidden, sizes.epsilon)),
      first_shared_layer_(sizes.layers - config.count("num_kv_shared_layers", 0)) {
  std::vector<bool> sliding = read_gemma_sliding_layers(config, sizes.layers);
  sliding.back() = false;  // whatever the config says, as in transformers
  const int inner = config.size("intermediate_size", 9216);
  const int width = variant.per_layer_width;
  if (width > 0) per_layer_ = load_per_layer_inputs(config, model, width);

  for (int index = 0; index < sizes.layers; ++index) {
    const Weights weights = model / "layers" / index;
    const auto layer_norm = [&](std::string_view name) { return weights.rms_norm(name, sizes.hidden, sizes.epsilon); };
    const bool is_wide = index >= first_shared_layer_ && config.flag("use_double_wide_mlp", false);
    Layer layer{
        .input_layernorm = layer_norm("input_layernorm"),
        .self_attn = load_attention(config, weights / "self_attn", index, sliding, variant),
        .post_attention_layernorm = layer_norm("post_attention_layernorm"),
        .pre_feedforward_layernorm = layer_norm("pre_feedforward_layernorm"),
        .mlp = Mlp::load(weights / "mlp", sizes.hidden, is_wide ? 2 * inner : inner, activation),
        .post_feedforward_layernorm = layer_norm("post_feedforward_layernorm"),
    };
    if (variant.has_experts) layer.moe = load_expert_branch(config, weights);
    if (width > 0) {
      layer.per_layer = {weights.linear({{"per_layer_input_gate", width}}, sizes.hidden),
                         weights.linear({{"per_layer_projection", sizes.hidden}}, width),
                         layer_norm("post_per_layer_input_norm")};
    }
    WeightStore& store = model.store();
    std::vector<float> scalars = store.values({weights.path("layer_scalar")}, 1, 1);
    if (variant.second_scalars) {
      scalars.push_back(store.values({(*variant.second_scalars / index).path("layer_scalar")}, 1, 1).front());
    }
    layer.layer_scalars = store.constant(scalars);
    layers_.push_back(layer);
  }
}

Attention Gemma4Stack::load_attention(const Config& config, const Weights& weights, int index,
                                      const std::vector<bool>& sliding, const Variant& variant) {
  const Heads heads = read_layer_heads(config, index, sliding[index], variant.global_keys_are_values, sizes.heads);
  const bool has_bias = config.flag("attention_bias", false);
  Attention attention{
      .heads = heads,
      .o_proj = weights.linear({{"o_proj", sizes.hidden}}, heads.query_width(), has_bias),
      .q_norm = weights.rms_norm("q_norm", heads.size, sizes.epsilon),
      .rope = load_layer_rope(config, weights.store(), sliding[index], heads.size, sizes.context),
  };
  const Weights::Output q{"q_proj", heads.query_width()};
  const Weights::Output k{"k_proj", heads.key_width()};
  const Weights::Output v{"v_proj", heads.key_width()};

  if (variant.foreign_cache) {
    attention.qkv_proj = weights.linear({q}, sizes.hidden, has_bias);
    attention.cache = variant.foreign_cache(heads, sliding[index]);
    return attention;
  }
  if (index >= first_shared_layer_) {
    int source = first_shared_layer_ - 1;
    while (source >= 0 && sliding[source] != sliding[index]) --source;
    if (source < 0 || layers_[source].self_attn.heads.keys != heads.keys ||
        layers_[source].self_attn.heads.size != heads.size) {
      config.refuse("num_kv_shared_layers", fmt::format("no earlier layer has keys that layer {} could share", index));
    }
    attention.qkv_proj = weights.linear({q}, sizes.hidden, has_bias);
    attention.cache = layers_[source].self_attn.cache;
    for (const char* unused : {"k_proj.", "v_proj.", "k_norm."}) weights.ignore(unused);
    return attention;
  }
  attention.qkv_proj = variant.global_keys_are_values && !sliding[index]
                           ? weights.linear({q, k}, sizes.hidden, has_bias)
                           : weights.linear({q, k, v}, sizes.hidden, has_bias);
  attention.k_norm = weights.rms_norm("k_norm", heads.size, sizes.epsilon);
  attention.v_norm = Norm::rms(sizes.epsilon);
  attention.cache =
      shape.add_cache_layer(heads.keys, heads.size, sliding[index] ? config.size("sliding_window", 512) : 0);
  return attention;
}

Gemma4Stack::ExpertBranch Gemma4Stack::load_expert_branch(const Config& config, const Weights& weights) const {
  const int count = config.size("num_experts");
  Experts experts = Experts::load(weights, count, config.size("top_k_experts"), sizes.hidden,
                                  config.size("moe_intermediate_size"), activation);
  const Weights router = weights / "router";
  experts.router = router.router("proj", count, sizes.hidden);
  experts.routing.expert_scales = router.vector("per_expert_scale", count);
  const float inverse_root = 1 / std::sqrt(static_cast<float>(sizes.hidden));
  return {
      .post_feedforward_layernorm_1 = weights.rms_norm("post_feedforward_layernorm_1", sizes.hidden, sizes.epsilon),
      .router_norm = Norm::rms(sizes.epsilon, router.vector("scale", sizes.hidden, inverse_root)),
      .pre_feedforward_layernorm_2 = weights.rms_norm("pre_feedforward_layernorm_2", sizes.hidden, sizes.epsilon),
      .experts = experts,
      .post_feedforward_layernorm_2 = weights.rms_norm("post_feedforward_layernorm_2", sizes.hidden, sizes.epsilon),
  };
}

// A layer's input is (norm(projection(x) / sqrt(hidden)) + its own embedding) / sqrt(2). Both factors are folded into
// the weights: dividing by sqrt(hidden) before a norm is the same as multiplying its epsilon by hidden.
Gemma4Stack::PerLayerInputs Gemma4Stack::load_per_layer_inputs(const Config& config, const Weights& model,
                                                               int width) const {
  constexpr float kHalfRoot = std::numbers::sqrt2_v<float> / 2;
  if (width > Config::kMostSize / sizes.layers) config.refuse("hidden_size_per_layer_input", "that is too wide");
  if (config.size("vocab_size_per_layer_input", 262144) != sizes.vocabulary) {
    config.refuse("vocab_size_per_layer_input", "it must equal vocab_size", ErrorKind::unsupported);
  }
  const Token pad = config.count("pad_token_id", 0);
  if (pad >= sizes.vocabulary) config.refuse("pad_token_id", "it must be below vocab_size");
  return {
      .embed_tokens_per_layer = model.embedding("embed_tokens_per_layer", sizes.vocabulary, sizes.layers * width),
      .embed_scale = embedding_scale(width, model.store().dtype()) * kHalfRoot,
      .media_token = pad,
      .per_layer_model_projection = model.linear({{"per_layer_model_projection", sizes.layers * width}}, sizes.hidden),
      .per_layer_projection_norm = Norm::rms(sizes.epsilon * static_cast<float>(sizes.hidden),
                                             model.vector("per_layer_projection_norm.weight", width, kHalfRoot)),
  };
}

Tensor Gemma4Stack::per_layer_inputs(Pass& pass, const PerLayerInputs& weights, Tensor x) const {
  const Tensor inputs =
      pass.embed(*weights.embed_tokens_per_layer, tokens_of_text(pass, weights.media_token), weights.embed_scale);
  const Pass::Scope scope(pass);
  const auto row_per_layer = [&](Tensor all) {
    return Tensor::dense(all.data, all.dtype, all.rows * sizes.layers, all.cols / sizes.layers);
  };
  const Tensor projected = pass.linear(x, {}, weights.per_layer_model_projection);
  pass.add_normalized(row_per_layer(projected), weights.per_layer_projection_norm, row_per_layer(inputs));
  return inputs;
}

Tensor Gemma4Stack::feed_forward(Pass& pass, const Layer& layer, Tensor x) {
  pass.phase("feed-forward");
  const Tensor dense = layer.mlp(pass, x, layer.pre_feedforward_layernorm);
  if (!layer.moe) return dense;
  const ExpertBranch& moe = *layer.moe;
  const Tensor routed = moe.experts(pass, x, moe.router_norm, moe.pre_feedforward_layernorm_2);
  pass.phase("norms");
  const Tensor sum = pass.normalize(dense, moe.post_feedforward_layernorm_1);
  pass.add_normalized(routed, moe.post_feedforward_layernorm_2, sum);
  return sum;
}

void Gemma4Stack::run(Pass& pass, Tensor x, Tensor scalar_index) const {
  const Tensor inputs = per_layer_ ? per_layer_inputs(pass, *per_layer_, x) : Tensor{};
  pass.reach(0, x);
  for (int index = 0; index < sizes.layers; ++index) {
    const Layer& layer = layers_[index];
    const Pass::Scope scope(pass);
    const Tensor attended =
        pass.linear(layer.self_attn.attend(pass, x, layer.input_layernorm), {}, layer.self_attn.o_proj);
    pass.phase("norms");
    pass.add_normalized(attended, layer.post_attention_layernorm, x);

    Tensor branch = feed_forward(pass, layer, x);
    Norm branch_norm = layer.post_feedforward_layernorm;
    if (layer.per_layer) {
      pass.add_normalized(branch, branch_norm, x);
      const Tensor gate = pass.linear(x, {}, layer.per_layer->per_layer_input_gate, activation);
      pass.add(CombineOp{Combination::product, gate, inputs.col_slice(index * gate.cols, gate.cols), gate});
      branch = pass.linear(gate, {}, layer.per_layer->per_layer_projection);
      branch_norm = layer.per_layer->post_per_layer_input_norm;
    }
    pass.phase("norms");
    pass.add(NormOp{.in = branch,
                    .norm = branch_norm,
                    .addend = x,
                    .scales = layer.layer_scalars,
                    .scale_index = scalar_index,
                    .out = x});
    pass.reach(index + 1, x);
  }
}

}  // namespace impasto
