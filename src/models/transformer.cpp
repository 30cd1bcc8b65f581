#include "models/transformer.hpp"

#include "models/rope.hpp"

namespace impasto {

int read_layer_count(const Config& config, std::string_view key, std::optional<int> fallback) {
  constexpr int kMostLayers = 1024;
  const int layers = config.size(key, fallback);
  if (layers > kMostLayers) config.refuse(key, "the limit is 1024", ErrorKind::unsupported);
  return layers;
}

TransformerSizes TransformerSizes::read(const Config& config, const TransformerSizes& fallback) {
  const auto if_set = [](int usual) { return usual > 0 ? std::optional(usual) : std::nullopt; };
  TransformerSizes sizes{
      .vocabulary = config.size("vocab_size", if_set(fallback.vocabulary)),
      .hidden = config.size("hidden_size", if_set(fallback.hidden)),
      .layers = read_layer_count(config, "num_hidden_layers", if_set(fallback.layers)),
      .context = config.size("max_position_embeddings", if_set(fallback.context)),
      .epsilon = config.positive("rms_norm_eps", fallback.epsilon > 0 ? fallback.epsilon : 1e-6F),
  };
  sizes.context = stretched_context(rope_parameters(config), sizes.context);
  sizes.heads = Heads::read(config, sizes.hidden, fallback.heads);
  return sizes;
}

void TransformerLayer::add_feed_forward(Pass& pass, Tensor x) const {
  // Both branches read x before either adds to it.
  pass.phase("feed-forward");
  const Tensor expanded = mlp ? mlp->expand(pass, x, post_attention_layernorm) : Tensor{};
  if (experts) (*experts)(pass, x, post_attention_layernorm, post_attention_layernorm, x);
  pass.phase("feed-forward");
  if (mlp) pass.add_linear(expanded, mlp->down_proj, x);
}

void Transformer::add_layer(TransformerLayer layer, int window) {
  layer.self_attn.cache = shape_.add_cache_layer(layer.self_attn.heads.keys, layer.self_attn.heads.size, window);
  layers_.push_back(layer);
}

void Transformer::forward(Pass& pass) const {
  const Tensor x = pass.embed_batch(*embed_tokens);
  const Rotation rotation = multi_rope ? (*multi_rope)(pass) : Rotation{};
  int depth = 0;
  pass.reach(depth, x);
  for (const TransformerLayer& layer : layers_) {
    const Pass::Scope scope(pass);
    pass.add_linear(layer.self_attn.attend(pass, x, layer.input_layernorm, {}, rotation), layer.self_attn.o_proj, x);
    layer.add_feed_forward(pass, x);
    pass.reach(++depth, x);
  }
  if (pass.wants_summaries()) pass.summarize(pass.summary_rows(x), norm, lm_head);
}

Trunk Transformer::trunk() const {
  return {.embed_tokens = embed_tokens, .layers = cache_places(layers_), .norm = norm, .lm_head = lm_head};
}

Linear load_head(const Weights& root, bool is_tied, const Matrix& embed_tokens) {
  const Weights parent = root.find({"", "language_model.", "language_model.model."}, "lm_head.weight");
  if (!is_tied) return parent.linear({{"lm_head", embed_tokens.rows()}}, embed_tokens.cols());
  parent.ignore("lm_head.weight");  // some exports store the table twice
  return {root.store().tied_head(embed_tokens)};
}

Weights find_text_model(const Weights& root) {
  return root.find({"model.", "model.language_model.", "language_model.model.", ""}, "norm.weight");
}

}  // namespace impasto
