#include "engine/media/media_model.hpp"

#include <algorithm>
#include <atomic>

#include "core/error.hpp"
#include "engine/loading.hpp"
#include "media/source.hpp"
#include "models/towers/towers.hpp"

namespace impasto {

MediaState::MediaState() : cache(std::make_shared<VisionCache>()) {
  static std::atomic<uint64_t> models = 0;
  serial = ++models;
}

std::vector<MediaKind> media_kinds(const LoadedModel& model) {
  const MediaProcessor* processor = model.text ? model.text->media_processor() : nullptr;
  const Towers* towers = model.network->towers.get();
  if (processor == nullptr || towers == nullptr) return {};
  std::vector<MediaKind> kinds(kMediaKinds.begin(), kMediaKinds.end());
  std::erase_if(kinds, [&](MediaKind kind) { return !processor->placeholder(kind) || !towers->takes(kind); });
  return kinds;
}

void require_media(const LoadedModel& model, MediaKind kind) {
  if (std::ranges::count(model.info.media, kind) > 0) return;
  if (model.text) model.text->placeholder(kind);
  fail(ErrorKind::unsupported, "this copy of the model has no weights for {} input; use a complete one, or text alone",
       name_of(kind));
}

std::vector<std::string_view> given_media_options(const GenerationOptions& options) {
  std::vector<std::string_view> names;
  if (!options.resize_shape.empty()) names.emplace_back("resize_shape");
  if (options.fps != GenerationOptions{}.fps) names.emplace_back("fps");
  if (options.min_pixels) names.emplace_back("min_pixels");
  if (options.max_pixels) names.emplace_back("max_pixels");
  if (options.max_soft_tokens) names.emplace_back("max_soft_tokens");
  if (options.do_image_splitting) names.emplace_back("do_image_splitting");
  return names;
}

void check_media_options(const LoadedModel& model, const GenerationOptions& options) {
  for (const std::string_view name : given_media_options(options)) {
    if (!model.info.media.empty() && std::ranges::count(model.text->media_processor()->options(), name) > 0) continue;
    fail(ErrorKind::invalid_argument, "{} does not apply to this {} model; leave it out", name, model.info.model_type);
  }
}

}  // namespace impasto
