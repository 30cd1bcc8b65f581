#pragma once

#include <vector>

#include "backend/media_ops.hpp"
#include "core/config.hpp"
#include "models/network.hpp"
#include "models/weights.hpp"

namespace impasto {

struct Heads {
  int queries = 0;
  int keys = 0;
  int size = 0;

  int query_width() const { return queries * size; }
  int key_width() const { return keys * size; }

  /// From num_attention_heads, num_key_value_heads and head_dim. Those of `fallback` that are not 0 are the defaults.
  static Heads read(const Config& config, int hidden, const Heads& fallback);
  /// Refuses heads that attention cannot be made of.
  void check() const;
};

/// What takes the place of the batch's positions in a layer's Rope: other positions, or turns of any kind.
struct Rotation {
  Tensor positions;
  Turns turns;  ///< Not for a layer whose keys serve as values.
};

/// Self-attention over the cache.
struct Attention {
  Heads heads;
  /// Its outputs are q, k and v; or q and k, which also serves as v; or just q, when another layer fills the cache.
  Linear qkv_proj;
  Linear o_proj;
  Norm q_norm;
  Norm k_norm;
  Norm v_norm;
  Rope rope;
  float scale = 1;
  CachePlace cache;

  /// Loads q_proj, k_proj, v_proj and o_proj, with the usual scale and no norms.
  static Attention load(const Weights& weights, int hidden, const Heads& heads, bool qkv_bias, bool o_bias);

  /// What o_proj takes, for the rows norm(x).
  Tensor attend(Pass& pass, Tensor x, const Norm& norm, Tensor query_scales = {}, const Rotation& rotation = {}) const;
};

template <typename Layer>
std::vector<CachePlace> cache_places(const std::vector<Layer>& layers) {
  std::vector<CachePlace> places;
  places.reserve(layers.size());
  for (const Layer& layer : layers) places.push_back(layer.self_attn.cache);
  return places;
}

/// For each layer, whether `layer_types` makes it a sliding-window layer. Empty if the config has no such list.
std::vector<bool> read_sliding_layers(const Config& config, int layers);

}  // namespace impasto
