#include "models/towers/llava.hpp"

#include "models/media_pass.hpp"
#include "models/qwen.hpp"
#include "models/towers/pixels.hpp"
#include "models/towers/siglip.hpp"
#include "models/towers/tower_parts.hpp"

namespace impasto {
namespace {

SiglipSizes read_tower_sizes(const Config& config) {
  constexpr SiglipSizes kAsInMlxVlm{
      .image = 384, .patch = 14, .hidden = 1152, .inner = 4304, .heads = 16, .layers = 27, .has_quick_gelu = true};
  return SiglipSizes::read(config.child("vision_config"), kAsInMlxVlm);
}

class LlavaTowers : public Towers {
 public:
  LlavaTowers(const SiglipSizes& sizes, const Weights& tower, const Weights& projector, int text_width)
      : vision_model_(sizes, tower) {
    const bool has_mlx_names = projector.contains("linear_1.weight");
    linear_1_ = tower_linear(projector, has_mlx_names ? "linear_1" : "0", text_width, sizes.hidden);
    linear_2_ = tower_linear(projector, has_mlx_names ? "linear_2" : "2", text_width, text_width);
  }

  bool takes(MediaKind kind) const override { return kind == MediaKind::image; }

  std::vector<float> encode(TowerPass& pass, MediaKind /*kind*/, const Arrays& arrays) const override {
    const Tensor x = vision_model_(pass, arrays.at("pixel_values").values);
    const Tensor expanded = map(pass, {.in = pass.project(x, {}, linear_1_), .curve = Curve::gelu});
    return pass.finish(pass.linear(expanded, {}, linear_2_));
  }

 private:
  Siglip vision_model_;
  Linear linear_1_;
  Linear linear_2_;
};

/// Its settings are in the model's code, not in its files.
class LlavaProcessor : public MediaProcessor {
 public:
  explicit LlavaProcessor(const Config& config)
      : sizes_(read_tower_sizes(config)), last_token_(config.size("vocab_size") - 1) {}

  std::optional<Placeholder> placeholder(MediaKind kind) const override {
    if (kind != MediaKind::image) return std::nullopt;
    // The vocabulary has no token for features, but it ends in ids that spell nothing.
    return Placeholder{"<image>", last_token_, "<image>\n"};
  }

  std::vector<std::string_view> options() const override { return {}; }

  MediaPlan plan(const MediaSource& medium, const GenerationOptions& /*options*/) const override {
    if (medium.arrays() != nullptr) {
      allow_arrays(medium, {"pixel_values"});
      require_array(medium, "pixel_values", {1, 3, sizes_.image, sizes_.image});
    }
    return {.runs = {{.rows = sizes_.patches()}}, .preprocess = [this, &medium] { return preprocess(medium); }};
  }

 private:
  RunArrays preprocess(const MediaSource& medium) const {
    if (medium.arrays() != nullptr) return [&medium](int /*run*/) { return *medium.arrays(); };
    const ImageSize size{sizes_.image, sizes_.image};
    return [this, size, image = resize(medium.image(), size, Filter::bicubic, Resampler::pillow)](int /*run*/) {
      Array pixels{.shape = {1, 3, size.height, size.width}};
      scale_.append_planes(image, 0, 0, size, pixels.values);
      return Arrays{{"pixel_values", std::move(pixels)}};
    };
  }

  SiglipSizes sizes_;
  Token last_token_;
  PixelScale scale_{{}, {}};
};

}  // namespace

std::unique_ptr<Network> load_llava_qwen2(const Config& config, const Weights& root) {
  if (config.text("mm_projector_type", "mlp2x_gelu") != "mlp2x_gelu") {
    config.refuse("mm_projector_type", "Impasto has only mlp2x_gelu", ErrorKind::unsupported);
  }
  const Weights tower =
      root.find({"model.vision_tower.vision_tower.vision_model.", "vision_tower.vision_tower.vision_model."},
                "embeddings.patch_embedding.weight");
  for (const char* unused : {"post_layernorm.", "head."}) tower.ignore(unused);
  const Weights projector = root.contains("model.mm_projector.0.weight") ? root / "model" : root;
  std::unique_ptr<Network> network = load_qwen2(config, root);
  network->towers = std::make_shared<LlavaTowers>(read_tower_sizes(config), tower, projector / "mm_projector",
                                                  config.size("hidden_size"));
  return network;
}

std::unique_ptr<MediaProcessor> load_llava_processor(const ProcessorFiles& files) {
  return std::make_unique<LlavaProcessor>(files.model);
}

}  // namespace impasto
