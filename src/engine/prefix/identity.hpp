#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "cache/track.hpp"
#include "core/digest.hpp"

namespace impasto {

struct LoadedModel;

/// Changes whenever a checkpoint's weights or configs do. It reads none of them: the file system keeps, for each file,
/// a time of change that no program can set back.
std::string stamp_checkpoint(const std::filesystem::path& folder);

/// What requests need to know of a model's cache. Any thread may read it, also while the model is offloaded.
struct CacheIdentity {
  /// The model must be on its device.
  explicit CacheIdentity(const LoadedModel& model);

  /// Stands for all that keys and values depend on besides their entries, and for who may see them.
  Digest scope_of(const CacheSettings& settings, std::string_view tenant) const;

  CacheShape shape;
  Digest model;
};

}  // namespace impasto
