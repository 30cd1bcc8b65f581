#pragma once

#include <vector>

#include "cache/pattern.hpp"
#include "engine/media/prompt_media.hpp"

namespace impasto {

/// The media of a lane's prompt, as the scheduler and the cache take them.
class LaneMedia {
 public:
  LaneMedia() = default;
  /// Both must outlive it. The media may be null.
  LaneMedia(const LoadedModel& model, PromptMedia* media);

  std::span<const Inset> insets() const { return insets_; }
  /// The most positions that no chunk may cut apart.
  int longest_inset() const;

  /// Runs the towers that the positions [first, end) still need. Returns false if they have paused.
  bool encode(int first, int end) const;
  /// Gives those positions, the last rows of the batch, their features and coordinates.
  void describe_rows(int first, int end, Batch& batch) const;

 private:
  const LoadedModel* model_ = nullptr;
  PromptMedia* media_ = nullptr;
  std::vector<Inset> insets_;
};

/// Gives the rows that have no coordinates their position on all three axes.
void complete_coordinates(Batch& batch);

}  // namespace impasto
