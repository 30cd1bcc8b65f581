#include "models/drafters/dflash.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "core/error.hpp"
#include "models/rope.hpp"
#include "models/transformer.hpp"

namespace impasto {
namespace {

class DFlash : public DraftNetwork {
 public:
  DFlash(const Config& config, const Weights& model, const DraftTarget& target)
      : sizes_(TransformerSizes::read(config, {.context = 262144, .heads = {.size = 128}})), trunk_(target.trunk) {
    read_shape(config, target);
    if (model.contains("embed_tokens.weight")) {
      trunk_.embed_tokens = model.embedding("embed_tokens", sizes_.vocabulary, sizes_.hidden);
      trunk_.embed_scale = 1;
    }
    fc_ = model.linear({{"fc", sizes_.hidden}}, static_cast<int>(shape.taps.size()) * sizes_.hidden);
    hidden_norm_ = model.rms_norm("hidden_norm", sizes_.hidden, sizes_.epsilon);
    norm_ = model.rms_norm("norm", sizes_.hidden, sizes_.epsilon);
    soft_cap_ = config.positive("final_logit_softcapping", 0);

    const Rope rope = load_rope(model.store(), rope_parameters(config), sizes_.heads.size,
                                config.positive("rope_theta", 1e7F), sizes_.context);
    const std::vector<bool> sliding = read_sliding_layers(config, sizes_.layers);
    const int draft_window = config.child("dflash_config").count("draft_window_size", 0);
    for (int index = 0; index < sizes_.layers; ++index) {
      Layer& layer = layers_.emplace_back(load_layer(config, model / "layers" / index));
      const int window = !sliding.empty() && sliding[index] ? config.size("sliding_window") : draft_window;
      layer.self_attn.rope = rope;
      layer.self_attn.cache = shape.network.add_cache_layer(sizes_.heads.keys, sizes_.heads.size, window);
    }
  }

  Tensor forward(Pass& pass, const DraftRows& rows) const override {
    // Keys and values come from these rows: the blocks as each layer norms them, and then the context as it is.
    const Tensor seen = pass.activations(rows.tapped.rows, sizes_.hidden);
    const Tensor blocks = seen.row_slice(0, rows.leading);
    const int context = seen.rows - rows.leading;
    pass.add(NormOp{.in = pass.linear(rows.tapped.row_slice(rows.leading, context), {}, fc_),
                    .norm = hidden_norm_,
                    .out = seen.row_slice(rows.leading, context)});

    const Tensor x = pass.embed(*trunk_.embed_tokens, pass.tokens().col_slice(0, rows.leading), trunk_.embed_scale);
    for (const Layer& layer : layers_) {
      const Pass::Scope scope(pass);
      pass.add(NormOp{.in = x, .norm = layer.input_layernorm, .out = blocks});
      const Tensor kv = pass.project(seen, {}, layer.kv_proj);
      if (!pass.wants_summaries()) {  // nobody reads the result, so any query will do
        attend_and_store(pass, layer.self_attn, pass.activations(x.rows, sizes_.heads.query_width()), kv);
        continue;
      }
      const Tensor q = pass.project(blocks, {}, layer.self_attn.qkv_proj);
      pass.add_linear(attend_and_store(pass, layer.self_attn, q, kv), layer.self_attn.o_proj, x);
      pass.add_linear(layer.mlp.expand(pass, x, layer.post_attention_layernorm), layer.mlp.down_proj, x);
    }
    if (pass.wants_summaries()) pass.summarize(pass.summary_rows(x), norm_, trunk_.lm_head, soft_cap_);
    return {};
  }

 private:
  struct Layer {
    Norm input_layernorm;
    Attention self_attn;  // its product gives only q
    Linear kv_proj;
    Norm post_attention_layernorm;
    Mlp mlp;
  };

  void read_shape(const Config& config, const DraftTarget& target) {
    const Config nested = config.child("dflash_config");
    const auto holder = [&](std::string_view key) -> const Config& { return nested.has(key) ? nested : config; };
    for (const char* key : {"projector_type", "markov_rank"}) {
      if (holder(key).has(key)) holder(key).refuse(key, "Impasto has only plain DFlash", ErrorKind::unsupported);
    }
    target.require_sizes(sizes_.hidden, sizes_.vocabulary);
    if (const int layers = holder("num_target_layers").size("num_target_layers", target.layers());
        layers != target.layers()) {
      throw DrafterMismatch(fmt::format("it was made for {} layers, not {}", layers, target.layers()));
    }

    const int trained_block = holder("block_size").size("block_size", 16);
    const bool is_gemma4 = config.text("model_type", "").starts_with("gemma4");
    shape = {.network = {sizes_.vocabulary, sizes_.context},
             .block_size = fitting_block_size(
                 std::min(trained_block, holder("runtime_block_size").size("runtime_block_size", trained_block))),
             .taps = holder("target_layer_ids").counts("target_layer_ids"),
             .is_causal = nested.flag("causal", config.flag("dflash_query_causal", config.flag("is_causal", false))),
             .mask_token = holder("mask_token_id").count("mask_token_id", is_gemma4 ? std::optional(4) : std::nullopt)};
    if (shape.taps.empty() || std::ssize(shape.taps) > target.layers()) {
      nested.refuse("target_layer_ids", "it must list some of the model's layers");
    }
    for (int& depth : shape.taps) ++depth;  // the config names outputs
    target.require_depths(shape.taps);
    if (shape.mask_token >= sizes_.vocabulary) {
      holder("mask_token_id").refuse("mask_token_id", "it must be below vocab_size");
    }
  }

  Layer load_layer(const Config& config, const Weights& weights) const {
    const Weights attention = weights / "self_attn";
    const Heads& heads = sizes_.heads;
    const bool has_bias = config.flag("attention_bias", false);
    return {
        .input_layernorm = weights.rms_norm("input_layernorm", sizes_.hidden, sizes_.epsilon),
        .self_attn = {.heads = heads,
                      .qkv_proj = attention.linear({{"q_proj", heads.query_width()}}, sizes_.hidden, has_bias),
                      .o_proj = attention.linear({{"o_proj", sizes_.hidden}}, heads.query_width(), has_bias),
                      .q_norm = attention.rms_norm("q_norm", heads.size, sizes_.epsilon),
                      .k_norm = attention.rms_norm("k_norm", heads.size, sizes_.epsilon),
                      .scale = 1 / std::sqrt(static_cast<float>(heads.size))},
        .kv_proj =
            attention.linear({{"k_proj", heads.key_width()}, {"v_proj", heads.key_width()}}, sizes_.hidden, has_bias),
        .post_attention_layernorm = weights.rms_norm("post_attention_layernorm", sizes_.hidden, sizes_.epsilon),
        .mlp = Mlp::load(weights / "mlp", sizes_.hidden, config.size("intermediate_size"),
                         read_activation(config, "hidden_act", Activation::silu)),
    };
  }

  TransformerSizes sizes_;
  Trunk trunk_;
  Linear fc_;
  Norm hidden_norm_;
  std::vector<Layer> layers_;
  Norm norm_;
  float soft_cap_ = 0;
};

}  // namespace

std::unique_ptr<DraftNetwork> load_dflash(const Config& config, const Weights& root, const DraftTarget& target) {
  return std::make_unique<DFlash>(config, root.find({"", "model."}, "hidden_norm.weight"), target);
}

}  // namespace impasto
