#pragma once

#include <span>
#include <vector>

#include "engine/loading.hpp"
#include "models/towers/towers.hpp"

namespace impasto {

/// A medium of a request, and where its features go.
struct PlacedMedium {
  Media medium;
  MediaPlan plan;
  std::vector<int> firsts;  ///< The first position of each of the plan's runs.
};

/// Expands the placeholders of a prompt, and returns the media in its order. The model must take their kinds, and
/// the options must outlive the plans.
std::vector<PlacedMedium> expand_placeholders(const LoadedModel& model, std::vector<Token>& prompt,
                                              std::span<const Media> media, const GenerationOptions& options);

/// A notice and no refusal, since a chat or a server keeps its options for the media to come.
void notify_of_idle_options(const Request& request);

}  // namespace impasto
