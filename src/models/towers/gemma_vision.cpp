#include "models/towers/gemma_vision.hpp"

#include <cmath>

#include "models/feed_forward.hpp"
#include "models/towers/tower_parts.hpp"
#include "models/transformer.hpp"

namespace impasto {

GemmaPatches::GemmaPatches(const Config& vision_config)
    : size(read_small_size(vision_config, "patch_size", 16)),
      pool(read_small_size(vision_config, "pooling_kernel_size", 3)),
      most_per_side(vision_config.size("position_embedding_size", 10240)) {}

GemmaVision::GemmaVision(const Config& config, const Weights& parent, int hidden)
    : patches_(config),
      width_(config.size("hidden_size", 768)),
      epsilon_(config.positive("rms_norm_eps", 1e-6F)),
      heads_(Heads::read(config, width_, {12, 12, 64})),
      activation_(curve_of(read_activation(config, "hidden_activation", Activation::gelu_tanh))),
      rope_(config, heads_.size, heads_.size / 4, 100),
      embed_vision_(parent / "embed_vision", hidden, width_, epsilon_) {
  const Weights tower = parent / "vision_tower";
  input_proj_ = tower_linear(tower, "patch_embedder.input_proj", width_, patches_.values(), false);
  const Part positions{tower.path("patch_embedder.position_embedding_table"), {2, patches_.most_per_side}};
  position_embedding_table_ = tower.store().matrix({&positions, 1}, width_, Role::exact);
  layers_.resize(read_layer_count(config, "num_hidden_layers", 16));
  for (int index = 0; index < std::ssize(layers_); ++index) {
    layers_[index] = load_layer(config, tower / "encoder.layers" / index);
  }
  if (!config.flag("standardize", false)) return;
  negative_std_bias_ = tower.vector("std_bias", width_, -1);
  std_scale_ = tower.vector("std_scale", width_);
}

GemmaVision::Layer GemmaVision::load_layer(const Config& config, const Weights& weights) const {
  const int inner = config.size("intermediate_size", 3072);
  const auto norm = [&](std::string_view name, int size) { return weights.rms_norm(name, size, epsilon_); };
  const auto linear = [&](std::string_view name, int outputs, int inputs) {
    return ClippedLinear(weights / name, outputs, inputs, config.flag("use_clipped_linears", false));
  };
  return {
      .input_layernorm = norm("input_layernorm", width_),
      .q_proj = linear("self_attn.q_proj", heads_.query_width(), width_),
      .k_proj = linear("self_attn.k_proj", heads_.key_width(), width_),
      .v_proj = linear("self_attn.v_proj", heads_.key_width(), width_),
      .o_proj = linear("self_attn.o_proj", width_, heads_.query_width()),
      .q_norm = norm("self_attn.q_norm", heads_.size),
      .k_norm = norm("self_attn.k_norm", heads_.size),
      .post_attention_layernorm = norm("post_attention_layernorm", width_),
      .pre_feedforward_layernorm = norm("pre_feedforward_layernorm", width_),
      .gate_proj = linear("mlp.gate_proj", inner, width_),
      .up_proj = linear("mlp.up_proj", inner, width_),
      .down_proj = linear("mlp.down_proj", width_, inner),
      .post_feedforward_layernorm = norm("post_feedforward_layernorm", width_),
  };
}

Tensor GemmaVision::embed(Pass& pass, std::span<const float> pixels, std::span<const AxialRope::Place> places) const {
  const Tensor centered = map(pass, {.in = table(pass, pixels, patches_.values()), .scale = 2, .offset = -1});
  const Tensor x = pass.linear(centered, {}, input_proj_);
  for (int axis = 0; axis < 2; ++axis) {
    const Pass::Scope scope(pass);
    const Tensor ids = pass.input(x.rows, [&](int row) { return axis * patches_.most_per_side + places[row][axis]; });
    pass.add_normalized(pass.embed(*position_embedding_table_, ids), {}, x);
  }
  return x;
}

void GemmaVision::add_attention(Pass& pass, const Layer& layer, const GroupAttention& attend, const Turns& turns,
                                Tensor x) const {
  const Pass::Scope scope(pass);
  const Tensor in = pass.normalize(x, layer.input_layernorm);
  const Tensor q = layer.q_proj.project(pass, in);
  const Tensor k = layer.k_proj.project(pass, in);
  const Tensor v = layer.v_proj.project(pass, in);
  rotate(pass, q, heads_.queries, layer.q_norm, turns);
  rotate(pass, k, heads_.keys, layer.k_norm, turns);
  rotate(pass, v, heads_.keys, Norm::rms(epsilon_), {});
  pass.add_normalized(layer.o_proj(pass, attend(pass, q, k, v, 1)), layer.post_attention_layernorm, x);
}

void GemmaVision::add_feed_forward(Pass& pass, const Layer& layer, Tensor x) const {
  const Pass::Scope scope(pass);
  const Tensor in = pass.normalize(x, layer.pre_feedforward_layernorm);
  const Tensor gate = layer.gate_proj.project(pass, in);
  map(pass, {.in = gate, .curve = activation_, .factor = layer.up_proj.project(pass, in), .out = gate});
  pass.add_normalized(layer.down_proj(pass, gate), layer.post_feedforward_layernorm, x);
}

/// The mean of each token's patches, times the root of the width.
Tensor GemmaVision::pool(Pass& pass, Tensor x, int columns) const {
  const int side = patches_.pool;
  const int across = columns / side;
  const Tensor pooled = pass.floats(x.rows / (side * side), x.cols);
  const float scale = std::sqrt(static_cast<float>(width_)) / static_cast<float>(side * side);
  for (int member = 0; member < side * side; ++member) {
    const Pass::Scope scope(pass);
    const Tensor rows = pass.input(pooled.rows, [&](int token) {
      return (token / across * side + member / side) * columns + token % across * side + member % side;
    });
    map(pass, {.in = pass.gather(x, rows), .scale = scale, .addend = member > 0 ? pooled : Tensor{}, .out = pooled});
  }
  return pooled;
}

Tensor GemmaVision::operator()(Pass& pass, std::span<const float> pixels, int columns) const {
  std::vector<AxialRope::Place> places(pixels.size() / patches_.values());
  for (int row = 0; row < std::ssize(places); ++row) places[row] = {row % columns, row / columns};
  const Tensor x = embed(pass, pixels, places);
  const Turns turns = rope_.turns(pass, places);
  const GroupAttention attend(pass, {&x.rows, 1}, {heads_.queries, heads_.size, heads_.keys});
  for (const Layer& layer : layers_) {
    add_attention(pass, layer, attend, turns, x);
    add_feed_forward(pass, layer, x);
  }
  const Tensor pooled = pool(pass, x, columns);
  if (std_scale_) {
    map(pass, {.in = pooled, .addend = negative_std_bias_, .out = pooled});
    map(pass, {.in = pooled, .factor = std_scale_, .out = pooled});
  }
  return embed_vision_(pass, pooled);
}

}  // namespace impasto
