#include "models/towers/smolvlm.hpp"

#include "models/llama.hpp"
#include "models/rope.hpp"
#include "models/towers/tower_parts.hpp"

namespace impasto {
namespace {

class SmolVlmTowers : public Towers {
 public:
  /// `model` holds the tower and the connector.
  SmolVlmTowers(const SmolVlmSizes& sizes, const Weights& model, int text_width)
      : sizes_(sizes),
        vision_model_(sizes.tower, model / "vision_model"),
        post_layernorm_(
            load_layer_norm(model / "vision_model.post_layernorm", sizes.tower.hidden, sizes.tower.epsilon)),
        proj_(tower_linear(model, "connector.modality_projection.proj", text_width,
                           sizes.tower.hidden * sizes.scale_factor * sizes.scale_factor, false)) {}

  bool takes(MediaKind kind) const override { return kind != MediaKind::audio; }

  std::vector<float> encode(TowerPass& pass, MediaKind /*kind*/, const Arrays& arrays) const override {
    const Tensor x = vision_model_(pass, arrays.at("pixel_values").values, sizes_.scale_factor);
    // With the patches in blocks, the pixel shuffle moves nothing.
    const Tensor blocks =
        Tensor::dense(pass.normalize(x, post_layernorm_).data, DType::f32, sizes_.tile_rows(), proj_.weight->cols());
    return pass.finish(pass.linear(blocks, {}, proj_));
  }

 private:
  SmolVlmSizes sizes_;
  Siglip vision_model_;
  Norm post_layernorm_;
  Linear proj_;
};

}  // namespace

SmolVlmSizes SmolVlmSizes::read(const Config& config) {
  constexpr SiglipSizes kUsual{.image = 224, .patch = 32, .hidden = 1152, .inner = 3072, .heads = 16, .layers = 12};
  const SmolVlmSizes sizes{SiglipSizes::read(config.child("vision_config"), kUsual), config.size("scale_factor", 2)};
  if (sizes.tower.side() % sizes.scale_factor != 0 ||
      int64_t{sizes.tower.hidden} * sizes.scale_factor * sizes.scale_factor > Config::kMostSize) {
    config.refuse("scale_factor", "it must be a small divisor of the number of patches along a tile's side");
  }
  return sizes;
}

std::unique_ptr<Network> load_smolvlm(const Config& config, const Weights& root) {
  const Config text = config.child("text_config");
  if (text.text("model_type", "llama") != "llama") {
    text.refuse("model_type", "Impasto runs this family only with llama", ErrorKind::unsupported);
  }
  const auto sizes = TransformerSizes::read(
      text, {.vocabulary = 32000, .hidden = 4096, .layers = 32, .context = 2048, .heads = {.queries = 32}});
  const Rope rope = load_rope(root.store(), rope_parameters(text), sizes.heads.size, text.positive("rope_theta", 1e4F),
                              sizes.context);
  auto network = std::make_unique<Transformer>(sizes);
  load_llama_trunk(*network, text, root.find({"model.text_model.", "language_model."}, "norm.weight"), sizes, rope);
  network->lm_head = load_head(root, config.flag("tie_word_embeddings", false), *network->embed_tokens);
  network->towers = std::make_shared<SmolVlmTowers>(
      SmolVlmSizes::read(config), root.find({"model.", ""}, "vision_model.post_layernorm.weight"), sizes.hidden);
  return network;
}

}  // namespace impasto
