#include "models/attention.hpp"

#include <cmath>
#include <utility>

#include "core/error.hpp"
#include "models/media_pass.hpp"

namespace impasto {

Heads Heads::read(const Config& config, int hidden, const Heads& fallback) {
  Heads heads;
  heads.queries =
      config.size("num_attention_heads", fallback.queries > 0 ? std::optional(fallback.queries) : std::nullopt);
  heads.keys = config.size("num_key_value_heads", fallback.keys > 0 ? fallback.keys : heads.queries);
  heads.size = config.size("head_dim", fallback.size > 0 ? fallback.size : hidden / heads.queries);
  heads.check();
  return heads;
}

void Heads::check() const {
  constexpr int kMostHeads = 1024;
  if (queries > kMostHeads || queries % keys != 0) {
    fail(ErrorKind::bad_checkpoint,
         "config.json has {} attention heads, but they must be at most {} and a multiple of its {} key-value heads",
         queries, kMostHeads, keys);
  }
  if (size < 2 || size > kMostHeadSize || size % 2 != 0) {
    fail(ErrorKind::unsupported, "config.json gives a head size of {}, but it must be even and from 2 to {}", size,
         kMostHeadSize);
  }
}

Attention Attention::load(const Weights& weights, int hidden, const Heads& heads, bool qkv_bias, bool o_bias) {
  return {
      .heads = heads,
      .qkv_proj = weights.linear(
          {{"q_proj", heads.query_width()}, {"k_proj", heads.key_width()}, {"v_proj", heads.key_width()}}, hidden,
          qkv_bias),
      .o_proj = weights.linear({{"o_proj", hidden}}, heads.query_width(), o_bias),
      .scale = 1 / std::sqrt(static_cast<float>(heads.size)),
  };
}

Tensor Attention::attend(Pass& pass, Tensor x, const Norm& norm, Tensor query_scales, const Rotation& rotation) const {
  pass.phase("attention products");
  const Tensor qkv = pass.project(x, norm, qkv_proj);
  const bool has_keys = qkv.cols > heads.query_width();
  const Tensor out = pass.activations(x.rows, heads.query_width());
  pass.phase("attention");
  AttentionOp op{
      .q = qkv.col_slice(0, heads.query_width()),
      .k = has_keys ? qkv.col_slice(heads.query_width(), heads.key_width()) : Tensor{},
      .v = has_keys ? qkv.col_slice(qkv.cols - heads.key_width(), heads.key_width()) : Tensor{},
      .heads = heads.queries,
      .kv_heads = heads.keys,
      .head_size = heads.size,
      .q_norm = q_norm,
      .k_norm = k_norm,
      .v_norm = v_norm,
      .rope = rope,
      .positions = rotation.positions ? rotation.positions : pass.positions(),
      .scale = scale,
      .query_scales = query_scales,
      .layout = cache.group,
      .layer = cache.layer,
      .out = out,
  };
  if (rotation.turns.cosines) {
    rotate(pass, op.q, heads.queries, std::exchange(op.q_norm, {}), rotation.turns);
    if (has_keys) rotate(pass, op.k, heads.keys, std::exchange(op.k_norm, {}), rotation.turns);
    op.rope = {};
  }
  pass.add(op);
  pass.phase("attention products");
  return out;
}

std::vector<bool> read_sliding_layers(const Config& config, int layers) {
  std::vector<bool> sliding;
  for (const std::string& type : config.texts("layer_types")) {
    if (type != "sliding_attention" && type != "full_attention") {
      config.refuse("layer_types", "Impasto has only full_attention and sliding_attention", ErrorKind::unsupported);
    }
    sliding.push_back(type == "sliding_attention");
  }
  if (!sliding.empty() && std::ssize(sliding) != layers) {
    config.refuse("layer_types", fmt::format("it must have one entry for each of the {} layers", layers));
  }
  return sliding;
}

}  // namespace impasto
