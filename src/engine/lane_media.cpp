#include "engine/lane_media.hpp"

#include <algorithm>

#include "core/digest.hpp"

namespace impasto {

LaneMedia::LaneMedia(const LoadedModel& model, PromptMedia* media) : model_(&model), media_(media) {
  if (media == nullptr) return;
  for (const MediaRun& run : media->runs()) {
    Inset& inset = insets_.emplace_back(Inset{.first = run.first, .end = run.end, .sight = run.sight});
    const Digest digest = Hasher().text(run.key).finish();
    std::copy_n(digest.begin(), inset.content.size(), inset.content.begin());
  }
}

int LaneMedia::longest_inset() const {
  int longest = 0;
  for (const Inset& inset : insets_) {
    if (inset.sight != Sight::causal) longest = std::max(longest, inset.end - inset.first);
  }
  return longest;
}

bool LaneMedia::encode(int first, int end) const {
  return media_ == nullptr || first == end || media_->encode(*model_, first, end);
}

void LaneMedia::describe_rows(int first, int end, Batch& batch) const {
  if (media_ == nullptr) return;
  const int first_row = batch.rows() - (end - first);
  media_->add_rows(first, end, first_row, batch.media);
  if (!media_->has_coordinates()) return;
  complete_coordinates(batch);
  for (int position = first; position < end; ++position) {
    batch.coordinates[first_row + position - first] = media_->coordinates(position);
  }
}

void complete_coordinates(Batch& batch) {
  while (std::ssize(batch.coordinates) < batch.rows()) {
    const int position = batch.positions[batch.coordinates.size()];
    batch.coordinates.push_back({position, position, position});
  }
}

}  // namespace impasto
