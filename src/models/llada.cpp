#include "models/llada.hpp"

#include <cmath>

#include "models/rope.hpp"
#include "models/transformer.hpp"

namespace impasto {
namespace {

/// OLMo's config can describe many networks, and some differ from Llama's in no tensor.
void require_llama_layers(const Config& config) {
  const auto require = [&](std::string_view key, bool is_as_llama) {
    if (!is_as_llama) config.refuse(key, "Impasto runs LLaDA only with Llama's layers", ErrorKind::unsupported);
  };
  require("block_type", config.text("block_type", "llama") == "llama");
  require("layer_norm_type", config.text("layer_norm_type", "rms") == "rms");
  require("activation_type", config.text("activation_type", "silu") == "silu");
  require("rope", config.flag("rope", true));
  require("clip_qkv", !config.has("clip_qkv"));
  for (const char* key : {"alibi", "input_emb_norm", "scale_logits"}) require(key, !config.flag(key, false));
}

TransformerSizes read_sizes(const Config& config) {
  TransformerSizes sizes{
      .vocabulary = config.size(config.has("embedding_size") ? "embedding_size" : "vocab_size"),
      .hidden = config.size("d_model"),
      .layers = read_layer_count(config, "n_layers"),
      .context = config.size("max_sequence_length", 4096),
      .epsilon = config.positive("rms_norm_eps", 1e-5F),
  };
  const int heads = config.size("n_heads");
  sizes.heads = {heads, config.size("n_kv_heads", heads), sizes.hidden / heads};
  sizes.heads.check();
  return sizes;
}

TransformerLayer load_block(const Weights& block, const TransformerSizes& sizes, int inner, const Rope& rope) {
  const Heads& heads = sizes.heads;
  return {
      .input_layernorm = block.rms_norm("attn_norm", sizes.hidden, sizes.epsilon),
      .self_attn = {.heads = heads,
                    .qkv_proj = block.linear(
                        {{"q_proj", heads.query_width()}, {"k_proj", heads.key_width()}, {"v_proj", heads.key_width()}},
                        sizes.hidden),
                    .o_proj = block.linear({{"attn_out", sizes.hidden}}, heads.query_width()),
                    .rope = rope,
                    .scale = 1 / std::sqrt(static_cast<float>(heads.size))},
      .post_attention_layernorm = block.rms_norm("ff_norm", sizes.hidden, sizes.epsilon),
      .mlp = Mlp{block.linear({{"ff_proj", inner}, {"up_proj", inner}}, sizes.hidden),
                 block.linear({{"ff_out", sizes.hidden}}, inner)},
  };
}

}  // namespace

std::unique_ptr<Network> load_llada(const Config& config, const Weights& root) {
  require_llama_layers(config);
  const TransformerSizes sizes = read_sizes(config);
  const int inner = config.size("mlp_hidden_size");
  const Rope rope = load_rope(root.store(), {}, sizes.heads.size, config.positive("rope_theta", 1e4F), sizes.context);

  const Weights model = root / "model" / "transformer";
  auto network = std::make_unique<Transformer>(sizes);
  network->embed_tokens = model.embedding("wte", sizes.vocabulary, sizes.hidden);
  for (int index = 0; index < sizes.layers; ++index)
    network->add_layer(load_block(model / "blocks" / index, sizes, inner, rope));
  network->norm = model.rms_norm("ln_f", sizes.hidden, sizes.epsilon);
  network->lm_head = config.flag("weight_tying", false) ? Linear{network->embed_tokens}
                                                        : model.linear({{"ff_out", sizes.vocabulary}}, sizes.hidden);
  return network;
}

}  // namespace impasto
