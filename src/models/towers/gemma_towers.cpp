#include "models/towers/gemma_towers.hpp"

#include "models/towers/gemma_audio.hpp"
#include "models/towers/gemma_vision.hpp"
#include "models/towers/tower_pass.hpp"

namespace impasto {
namespace {

template <typename Tower>
std::unique_ptr<Tower> load_tower(const Config& config, std::string_view key, const Weights& root,
                                  std::string_view first_tensor, int hidden) {
  const Weights parent = root.find({"model.", "model.encoder.", ""}, first_tensor);
  if (!config.has_object(key) || !parent.contains(first_tensor)) return nullptr;
  return std::make_unique<Tower>(config.child(key), parent, hidden);
}

class GemmaTowers : public Towers {
 public:
  GemmaTowers(const Config& config, const Weights& root, int hidden)
      : vision_(load_tower<GemmaVision>(config, "vision_config", root, "vision_tower.patch_embedder.input_proj.weight",
                                        hidden)),
        audio_(load_tower<GemmaAudio>(config, "audio_config", root,
                                      "audio_tower.subsample_conv_projection.layer0.conv.weight", hidden)) {}

  bool takes(MediaKind kind) const override {
    return kind == MediaKind::audio ? audio_ != nullptr : vision_ != nullptr;
  }

  std::vector<float> encode(TowerPass& pass, MediaKind kind, const Arrays& arrays) const override {
    if (kind == MediaKind::audio) return pass.finish((*audio_)(pass, arrays.at(kGemmaAudioArray).values));
    const GemmaArrayNames names = GemmaArrayNames::of(kind);
    const float last_column = arrays.at(names.positions).values.rbegin()[1];
    return pass.finish((*vision_)(pass, arrays.at(names.pixels).values, static_cast<int>(last_column) + 1));
  }

 private:
  std::unique_ptr<GemmaVision> vision_;
  std::unique_ptr<GemmaAudio> audio_;
};

}  // namespace

std::unique_ptr<Towers> load_gemma_towers(const Config& config, const Weights& root, int hidden) {
  auto towers = std::make_unique<GemmaTowers>(config, root, hidden);
  if (!towers->takes(MediaKind::image) && !towers->takes(MediaKind::audio)) return nullptr;
  return towers;
}

GemmaArrayNames GemmaArrayNames::of(MediaKind kind) {
  if (kind == MediaKind::video) return {"pixel_values_videos", "video_position_ids"};
  return {"pixel_values", "image_position_ids"};
}

}  // namespace impasto
