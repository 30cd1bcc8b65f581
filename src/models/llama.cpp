#include "models/llama.hpp"

#include "models/rope.hpp"

namespace impasto {
namespace {

std::unique_ptr<Network> load_with_window(const Config& config, const Weights& root, const TransformerSizes& sizes,
                                          int window) {
  const Rope rope = load_rope(root.store(), rope_parameters(config), sizes.heads.size,
                              config.positive("rope_theta", 1e4F), sizes.context);
  auto network = std::make_unique<Transformer>(sizes);
  load_llama_trunk(*network, config, find_text_model(root), sizes, rope, window);
  network->lm_head = load_head(root, config.flag("tie_word_embeddings", false), *network->embed_tokens);
  return network;
}

}  // namespace

void load_llama_trunk(Transformer& network, const Config& config, const Weights& model, const TransformerSizes& sizes,
                      const Rope& rope, int window) {
  const int inner = config.size("intermediate_size");
  const Activation activation = read_activation(config, "hidden_act", Activation::silu);
  const bool attention_bias = config.flag("attention_bias", false);
  const bool mlp_bias = config.flag("mlp_bias", false);
  const std::vector<bool> sliding = read_sliding_layers(config, sizes.layers);

  network.embed_tokens = model.embedding("embed_tokens", sizes.vocabulary, sizes.hidden);
  for (int index = 0; index < sizes.layers; ++index) {
    const Weights weights = model / "layers" / index;
    TransformerLayer layer{
        .input_layernorm = weights.rms_norm("input_layernorm", sizes.hidden, sizes.epsilon),
        .self_attn = Attention::load(weights / "self_attn", sizes.hidden, sizes.heads, attention_bias, attention_bias),
        .post_attention_layernorm = weights.rms_norm("post_attention_layernorm", sizes.hidden, sizes.epsilon),
        .mlp = Mlp::load(weights / "mlp", sizes.hidden, inner, activation, mlp_bias),
    };
    layer.self_attn.rope = rope;
    network.add_layer(layer, sliding.empty() || sliding[index] ? window : 0);
  }
  network.norm = model.rms_norm("norm", sizes.hidden, sizes.epsilon);
}

std::unique_ptr<Network> load_llama(const Config& config, const Weights& root) {
  return load_with_window(config, root, TransformerSizes::read(config, {.context = 2048}), 0);
}

std::unique_ptr<Network> load_mistral(const Config& config, const Weights& root) {
  const int window = config.has_null("sliding_window") ? 0 : config.size("sliding_window", 4096);
  return load_with_window(config, root, TransformerSizes::read(config, {.context = 131072, .heads = {.keys = 8}}),
                          window);
}

}  // namespace impasto
