#include "models/llada2.hpp"

#include <cmath>

#include "models/rope.hpp"
#include "models/transformer.hpp"

namespace impasto {
namespace {

Attention load_attention(const Config& config, const Weights& weights, const TransformerSizes& sizes,
                         const Rope& rope) {
  const Heads& heads = sizes.heads;
  Attention attention{
      .heads = heads,
      .qkv_proj = weights.linear({{"query_key_value", heads.query_width() + 2 * heads.key_width()}}, sizes.hidden,
                                 config.flag("use_qkv_bias", false)),
      .o_proj = weights.linear({{"dense", sizes.hidden}}, heads.query_width(), config.flag("use_bias", false)),
      .rope = rope,
      .scale = 1 / std::sqrt(static_cast<float>(heads.size)),
  };
  if (config.flag("use_qk_norm", true)) {
    attention.q_norm = weights.rms_norm("query_layernorm", heads.size, sizes.epsilon);
    attention.k_norm = weights.rms_norm("key_layernorm", heads.size, sizes.epsilon);
  }
  return attention;
}

RouteOp read_routing(const Config& config, int count, int chosen) {
  const std::string score_function = config.text("score_function", "sigmoid");
  if (score_function != "sigmoid" && score_function != "softmax") {
    config.refuse("score_function", "Impasto has only sigmoid and softmax", ErrorKind::unsupported);
  }
  const int groups = config.size("n_group", 8);
  const int kept_groups = config.size("topk_group", 4);
  if (count % groups != 0 || (groups > 1 && count < 2 * groups)) {
    config.refuse("n_group", "it must divide num_experts into groups of at least two");
  }
  if (kept_groups > groups || kept_groups * (count / groups) < chosen) {
    config.refuse("topk_group", "it must be at most n_group, and keep at least num_experts_per_tok experts");
  }
  return {.sigmoid = score_function == "sigmoid",
          .groups = groups,
          .kept_groups = kept_groups,
          .renormalize = chosen > 1 && config.flag("norm_topk_prob", true),
          .scale = config.positive("routed_scaling_factor", 2.5F)};
}

void load_experts(TransformerLayer& layer, const Config& config, const Weights& mlp, int hidden,
                  Activation activation) {
  const int count = config.size("num_experts");
  const int chosen = config.size("num_experts_per_tok");
  const int inner = config.size("moe_intermediate_size");
  Experts& experts = layer.experts.emplace(Experts::load(mlp, count, chosen, hidden, inner, activation));
  experts.router = mlp.router("gate", count, hidden, Role::exact);
  experts.routing = read_routing(config, count, chosen);
  experts.routing.rank_bias = mlp.vector("gate.expert_bias", count);

  const int shared = config.has_null("num_shared_experts") ? 0 : config.count("num_shared_experts", 1);
  if (shared > Config::kMostSize / inner) config.refuse("num_shared_experts", "that many do not fit one matrix");
  if (shared > 0) layer.mlp = Mlp::load(mlp / "shared_experts", hidden, shared * inner, activation);
}

}  // namespace

std::unique_ptr<Network> load_llada2(const Config& config, const Weights& root) {
  const auto sizes = TransformerSizes::read(config, {.context = 32768});
  const Activation activation = read_activation(config, "hidden_act", Activation::silu);
  const Rope rope =
      load_rope(root.store(), rope_parameters(config), sizes.heads.size, config.positive("rope_theta", 6e5F),
                sizes.context, config.positive("partial_rotary_factor", 0.5F));

  const Weights model = find_text_model(root);
  auto network = std::make_unique<Transformer>(sizes);
  network->embed_tokens = model.embedding("word_embeddings", sizes.vocabulary, sizes.hidden);
  for (int index = 0; index < sizes.layers; ++index) {
    const Weights weights = model / "layers" / index;
    TransformerLayer layer{
        .input_layernorm = weights.rms_norm("input_layernorm", sizes.hidden, sizes.epsilon),
        .self_attn = load_attention(config, weights / "attention", sizes, rope),
        .post_attention_layernorm = weights.rms_norm("post_attention_layernorm", sizes.hidden, sizes.epsilon),
    };
    if (index < config.count("first_k_dense_replace", 1)) {
      layer.mlp = Mlp::load(weights / "mlp", sizes.hidden, config.size("intermediate_size"), activation);
    } else {
      load_experts(layer, config, weights / "mlp", sizes.hidden, activation);
    }
    network->add_layer(layer);
  }
  network->norm = model.rms_norm("norm", sizes.hidden, sizes.epsilon);
  network->lm_head = load_head(root, config.flag("tie_word_embeddings", false), *network->embed_tokens);
  return network;
}

}  // namespace impasto
