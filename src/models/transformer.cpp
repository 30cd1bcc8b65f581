#include "models/transformer.hpp"

namespace impasto {

TransformerSizes TransformerSizes::read(const Config& config, const TransformerSizes& fallback) {
  constexpr int kMostLayers = 1024;
  const auto size = [&](std::string_view key, int usual) {
    return config.size(key, usual > 0 ? std::optional(usual) : std::nullopt);
  };
  TransformerSizes sizes{
      .vocabulary = size("vocab_size", fallback.vocabulary),
      .hidden = size("hidden_size", fallback.hidden),
      .layers = size("num_hidden_layers", fallback.layers),
      .context = size("max_position_embeddings", fallback.context),
      .epsilon = config.positive("rms_norm_eps", fallback.epsilon > 0 ? fallback.epsilon : 1e-6F),
  };
  if (sizes.layers > kMostLayers) config.refuse("num_hidden_layers", "the limit is 1024", ErrorKind::unsupported);
  sizes.heads = Heads::read(config, sizes.hidden, fallback.heads);
  return sizes;
}

void Transformer::add_layer(TransformerLayer layer, int window) {
  layer.self_attn.cache = shape_.add_cache_layer(layer.self_attn.heads.keys, layer.self_attn.heads.size, window);
  layers_.push_back(layer);
}

void Transformer::forward(Pass& pass) const {
  pass.phase("embedding");
  const Tensor x = pass.embed(*embed_tokens, pass.tokens());
  for (const TransformerLayer& layer : layers_) {
    const Pass::Scope scope(pass);
    pass.add_linear(layer.self_attn.attend(pass, x, layer.input_layernorm), layer.self_attn.o_proj, x);

    // Both branches read x before either adds to it.
    const Norm& mlp_norm = layer.post_attention_layernorm;
    pass.phase("feed-forward");
    const Tensor expanded = layer.mlp ? layer.mlp->expand(pass, x, mlp_norm) : Tensor{};
    if (layer.experts) (*layer.experts)(pass, x, mlp_norm, mlp_norm, x);
    pass.phase("feed-forward");
    if (layer.mlp) pass.add_linear(expanded, layer.mlp->down_proj, x);
  }
  if (pass.wants_summaries()) pass.summarize(pass.summary_rows(x), norm, lm_head);
}

Linear load_head(const Weights& root, bool is_tied, const Matrix& embed_tokens) {
  const Weights parent = root.find({"", "language_model."}, "lm_head.weight");
  if (!is_tied) return parent.linear({{"lm_head", embed_tokens.rows()}}, embed_tokens.cols());
  parent.ignore("lm_head.weight");  // some exports store the table twice
  return {&embed_tokens};
}

Weights find_text_model(const Weights& root) {
  return root.find({"model.", "model.language_model.", "language_model.model.", ""}, "norm.weight");
}

}  // namespace impasto
