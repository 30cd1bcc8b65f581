#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "impasto/options.hpp"
#include "impasto/types.hpp"
#include "impasto/vision_cache.hpp"

namespace impasto {

struct LoadedModel;

/// What a loaded model keeps for media, on the device and off it.
struct MediaState {
  MediaState();

  uint64_t serial;  ///< No other model of the process has it, so it also stands for the adapter and the precision.
  std::shared_ptr<VisionCache> cache;
};

/// The kinds for which a model that is on its device has both a processor and weights.
std::vector<MediaKind> media_kinds(const LoadedModel& model);

/// Says why not, if the model does not take this kind.
void require_media(const LoadedModel& model, MediaKind kind);

/// The names of the media options that are set.
std::vector<std::string_view> given_media_options(const GenerationOptions& options);

/// Refuses those for which the model has no use.
void check_media_options(const LoadedModel& model, const GenerationOptions& options);

}  // namespace impasto
