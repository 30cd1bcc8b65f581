#include "models/gemma3.hpp"

#include <cmath>
#include <vector>

#include "models/gemma.hpp"
#include "models/rope.hpp"
#include "models/transformer.hpp"

namespace impasto {
namespace {

// The published multimodal configs leave out every value that equals these.
constexpr TransformerSizes kGemma3Defaults{
    .vocabulary = 262208, .hidden = 2304, .layers = 26, .context = 131072, .heads = {8, 4, 256}};

class Gemma3 : public Network {
 public:
  Gemma3(const Config& config, const Weights& root, bool is_tied) {
    const auto sizes = TransformerSizes::read(config, kGemma3Defaults);
    shape_ = {sizes.vocabulary, sizes.context};
    soft_cap_ = config.positive("final_logit_softcapping", 0);
    const int inner = config.size("intermediate_size", 9216);
    const int window = config.size("sliding_window", 4096);
    const Activation activation = read_activation(config, "hidden_activation", Activation::gelu_tanh);
    const bool has_bias = config.flag("attention_bias", false);
    const std::vector<bool> sliding = read_gemma_sliding_layers(config, sizes.layers);

    const Config ropes = config.child("rope_parameters");
    const Rope local_rope = load_rope(root.store(), ropes.child("sliding_attention"), sizes.heads.size,
                                      config.positive("rope_local_base_freq", 1e4F), sizes.context);
    const Rope global_rope = load_rope(
        root.store(), config.has("rope_scaling") ? config.child("rope_scaling") : ropes.child("full_attention"),
        sizes.heads.size, config.positive("rope_theta", 1e6F), sizes.context);

    // Gemma 3 stores a norm's weight less one.
    const auto norm = [&](const Weights& module, int size) {
      return Norm::rms(sizes.epsilon, module.vector("weight", size, 1, 1));
    };
    const Weights model = find_text_model(root);
    embed_tokens_ = model.embedding("embed_tokens", sizes.vocabulary, sizes.hidden);
    embed_scale_ = embedding_scale(sizes.hidden, root.store().dtype());
    for (int index = 0; index < sizes.layers; ++index) {
      const Weights weights = model / "layers" / index;
      Attention attention = Attention::load(weights / "self_attn", sizes.hidden, sizes.heads, has_bias, has_bias);
      attention.q_norm = norm(weights / "self_attn.q_norm", sizes.heads.size);
      attention.k_norm = norm(weights / "self_attn.k_norm", sizes.heads.size);
      attention.rope = sliding[index] ? local_rope : global_rope;
      attention.scale = 1 / std::sqrt(config.positive("query_pre_attn_scalar", 256));
      attention.cache = shape_.add_cache_layer(sizes.heads.keys, sizes.heads.size, sliding[index] ? window : 0);
      layers_.push_back({
          .input_layernorm = norm(weights / "input_layernorm", sizes.hidden),
          .self_attn = attention,
          .post_attention_layernorm = norm(weights / "post_attention_layernorm", sizes.hidden),
          .pre_feedforward_layernorm = norm(weights / "pre_feedforward_layernorm", sizes.hidden),
          .mlp = Mlp::load(weights / "mlp", sizes.hidden, inner, activation),
          .post_feedforward_layernorm = norm(weights / "post_feedforward_layernorm", sizes.hidden),
      });
    }
    norm_ = norm(model / "norm", sizes.hidden);
    lm_head_ = load_head(root, is_tied, *embed_tokens_);
  }

  const NetworkShape& shape() const override { return shape_; }

  void forward(Pass& pass) const override {
    const Tensor x = pass.embed_batch(*embed_tokens_, embed_scale_);
    int depth = 0;
    pass.reach(depth, x);
    for (const Layer& layer : layers_) {
      const Pass::Scope scope(pass);
      const Tensor attended = layer.self_attn.attend(pass, x, layer.input_layernorm);
      pass.add_normalized(pass.linear(attended, {}, layer.self_attn.o_proj), layer.post_attention_layernorm, x);
      pass.phase("feed-forward");
      pass.add_normalized(layer.mlp(pass, x, layer.pre_feedforward_layernorm), layer.post_feedforward_layernorm, x);
      pass.reach(++depth, x);
    }
    if (pass.wants_summaries()) pass.summarize(pass.summary_rows(x), norm_, lm_head_, soft_cap_);
  }

  Trunk trunk() const override {
    return {embed_tokens_, embed_scale_, cache_places(layers_), norm_, lm_head_, soft_cap_};
  }

 private:
  struct Layer {
    Norm input_layernorm;
    Attention self_attn;
    Norm post_attention_layernorm;
    Norm pre_feedforward_layernorm;
    Mlp mlp;
    Norm post_feedforward_layernorm;
  };

  NetworkShape shape_;
  const Matrix* embed_tokens_ = nullptr;
  float embed_scale_ = 1;
  std::vector<Layer> layers_;
  Norm norm_;
  Linear lm_head_;
  float soft_cap_ = 0;
};

}  // namespace

std::unique_ptr<Network> load_gemma3(const Config& config, const Weights& root) {
  const Config text = text_config(config);
  if (text.flag("use_bidirectional_attention", false)) {
    text.refuse("use_bidirectional_attention", "that is an embedding model, which writes no text",
                ErrorKind::unsupported);
  }
  if (text.has("attn_logit_softcapping")) {
    text.refuse("attn_logit_softcapping", "Impasto does not cap attention scores", ErrorKind::unsupported);
  }
  ignore_media_towers(root);
  return std::make_unique<Gemma3>(text, root,
                                  config.flag("tie_word_embeddings", text.flag("tie_word_embeddings", true)));
}

}  // namespace impasto
