#include "models/qwen.hpp"

#include <algorithm>

#include "models/gemma.hpp"
#include "models/rope.hpp"
#include "models/towers/qwen_vision.hpp"
#include "models/transformer.hpp"

namespace impasto {
namespace {

enum class QwenGeneration : uint8_t { qwen2, qwen3, qwen3_moe };

/// What a family's own code assumes where its config is silent.
struct QwenDefaults {
  int context = 32768;
  float epsilon = 1e-6F;
  float theta = 1e4F;
  bool norm_topk_prob = false;
};

int qwen_window(const Config& config, int index, int layers, QwenGeneration generation) {
  if (!config.flag("use_sliding_window", false) || config.has_null("sliding_window")) return 0;
  const std::vector<bool> sliding = read_sliding_layers(config, layers);
  const int first_sliding = generation == QwenGeneration::qwen3_moe ? 0 : config.count("max_window_layers", 28);
  const bool is_sliding = sliding.empty() ? index >= first_sliding : sliding[index];
  return is_sliding ? config.size("sliding_window", 4096) : 0;
}

Attention load_qwen_attention(const Config& config, const Weights& weights, const TransformerSizes& sizes,
                              QwenGeneration generation) {
  if (generation == QwenGeneration::qwen2) return Attention::load(weights, sizes.hidden, sizes.heads, true, false);
  const bool has_bias = config.flag("attention_bias", false);
  Attention attention = Attention::load(weights, sizes.hidden, sizes.heads, has_bias, has_bias);
  attention.q_norm = weights.rms_norm("q_norm", sizes.heads.size, sizes.epsilon);
  attention.k_norm = weights.rms_norm("k_norm", sizes.heads.size, sizes.epsilon);
  return attention;
}

bool has_experts(const Config& config, int index) {
  const std::vector<int> dense_layers = config.counts("mlp_only_layers");
  return std::ranges::count(dense_layers, index) == 0 && (index + 1) % config.size("decoder_sparse_step", 1) == 0;
}

Experts load_qwen_experts(const Config& config, const Weights& mlp, int hidden, Activation activation) {
  const int count = config.size(config.has("num_local_experts") ? "num_local_experts" : "num_experts");
  Experts experts = Experts::load(mlp, count, config.size("num_experts_per_tok"), hidden,
                                  config.size("moe_intermediate_size"), activation);
  experts.router = mlp.router("gate", count, hidden);
  return experts;
}

/// `is_tied` is given apart, since a model that takes media has it outside its text_config.
std::unique_ptr<Transformer> load_text(const Config& config, const Weights& root, QwenGeneration generation,
                                       bool is_tied, const QwenDefaults& usual,
                                       std::optional<MultiRope::Order> order = {}) {
  const int usual_head_size = generation == QwenGeneration::qwen3 ? 128 : 0;
  const auto sizes = TransformerSizes::read(
      config, {.context = usual.context, .heads = {.size = usual_head_size}, .epsilon = usual.epsilon});
  const Activation activation = read_activation(config, "hidden_act", Activation::silu);
  const RopeWaves waves =
      read_rope(rope_parameters(config), sizes.heads.size, config.positive("rope_theta", usual.theta), sizes.context);
  const Rope rope = waves.load(root.store());

  const Weights model = find_text_model(root);
  auto network = std::make_unique<Transformer>(sizes);
  if (order) network->multi_rope.emplace(rope_parameters(config), waves, sizes.heads.size, *order);
  network->embed_tokens = model.embedding("embed_tokens", sizes.vocabulary, sizes.hidden);
  for (int index = 0; index < sizes.layers; ++index) {
    const Weights weights = model / "layers" / index;
    TransformerLayer layer{
        .input_layernorm = weights.rms_norm("input_layernorm", sizes.hidden, sizes.epsilon),
        .self_attn = load_qwen_attention(config, weights / "self_attn", sizes, generation),
        .post_attention_layernorm = weights.rms_norm("post_attention_layernorm", sizes.hidden, sizes.epsilon),
    };
    layer.self_attn.rope = rope;
    if (generation == QwenGeneration::qwen3_moe && has_experts(config, index)) {
      layer.experts = load_qwen_experts(config, weights / "mlp", sizes.hidden, activation);
      layer.experts->routing.renormalize = config.flag("norm_topk_prob", usual.norm_topk_prob);
    } else {
      layer.mlp = Mlp::load(weights / "mlp", sizes.hidden, config.size("intermediate_size"), activation);
    }
    network->add_layer(layer, qwen_window(config, index, sizes.layers, generation));
  }
  network->norm = model.rms_norm("norm", sizes.hidden, sizes.epsilon);
  network->lm_head = load_head(root, is_tied, *network->embed_tokens);
  return network;
}

std::unique_ptr<Network> load_qwen(const Config& config, const Weights& root, QwenGeneration generation) {
  return load_text(config, root, generation, config.flag("tie_word_embeddings", false), {});
}

std::unique_ptr<Network> load_qwen_vl(const Config& config, const Weights& root, QwenGeneration generation,
                                      const QwenDefaults& usual) {
  const Config text = text_config(config);
  // Exports differ in which of the two configs says so, and a text_config may say so by default.
  const bool has_head = root.contains("lm_head.weight") || root.contains("language_model.lm_head.weight");
  const bool is_tied =
      config.flag("tie_word_embeddings", false) || (!has_head && text.flag("tie_word_embeddings", false));
  const bool is_older = generation == QwenGeneration::qwen2;
  auto network = load_text(text, root, generation, is_tied, usual,
                           is_older ? MultiRope::Order::contiguous : MultiRope::Order::interleaved);
  network->towers = (is_older ? load_qwen2_5_vision : load_qwen3_vision)(config, root, network->embed_tokens->cols());
  return network;
}

}  // namespace

std::unique_ptr<Network> load_qwen2(const Config& config, const Weights& root) {
  return load_qwen(config, root, QwenGeneration::qwen2);
}

std::unique_ptr<Network> load_qwen3(const Config& config, const Weights& root) {
  return load_qwen(config, root, QwenGeneration::qwen3);
}

std::unique_ptr<Network> load_qwen3_moe(const Config& config, const Weights& root) {
  return load_qwen(config, root, QwenGeneration::qwen3_moe);
}

std::unique_ptr<Network> load_qwen2_5_vl(const Config& config, const Weights& root) {
  return load_qwen_vl(config, root, QwenGeneration::qwen2, {.epsilon = 1e-5F, .theta = 1e6F});
}

std::unique_ptr<Network> load_qwen3_vl(const Config& config, const Weights& root) {
  return load_qwen_vl(config, root, QwenGeneration::qwen3, {.context = 128000, .theta = 5e5F});
}

std::unique_ptr<Network> load_qwen3_vl_moe(const Config& config, const Weights& root) {
  return load_qwen_vl(config, root, QwenGeneration::qwen3_moe,
                      {.context = 128000, .theta = 5e5F, .norm_topk_prob = true});
}

}  // namespace impasto
