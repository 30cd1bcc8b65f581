#include "decode/masked_reveal.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace impasto {
namespace {

using enum MaskedLoop;

/// Dream's time falls in equal steps from 1 to this.
constexpr double kLastTime = 0.001;

int divide_up(int amount, int parts) { return (amount - 1) / parts + 1; }

/// Gives each step `share_of(masks left, step)`, and the last all that are left.
template <typename ShareOf>
void share_out(std::vector<int>& shares, int masks, int steps, ShareOf share_of) {
  for (int step = 0; masks > 0; ++step) {
    const int share = step == steps - 1 ? masks : share_of(masks, step);
    if (share > 0) shares.push_back(share);
    masks -= share;
  }
}

void share_evenly(std::vector<int>& shares, int masks, int steps) {
  share_out(shares, masks, steps, [&](int left, int step) { return divide_up(left, steps - step); });
}

void share_like_mdlm(std::vector<int>& shares, int masks, int steps) {
  steps = std::min(steps, masks);  // any more would be skipped
  share_out(shares, masks, steps, [&](int left, int step) {
    return static_cast<int>(std::nearbyint(static_cast<double>(left) / (steps - step)));  // a half goes to even
  });
}

void share_like_dream(std::vector<int>& shares, int masks, int steps) {
  const double fall = (1 - kLastTime) / steps;
  share_out(shares, masks, steps,
            [&](int left, int step) { return static_cast<int>(left * fall / (1 - step * fall)); });
}

}  // namespace

RevealRule::RevealRule(const MaskedSettings& settings, int reply_length)
    : settings_(&settings), reply_length_(reply_length) {}

int RevealRule::steps_per_block() const {
  const std::optional<int> given = settings_->steps;
  const int block = settings_->blocks.size;
  switch (settings_->loop) {
    case llada2_0: return std::min(given.value_or(32), reply_length_);
    case bd3lm:
    case mdlm: return given ? divide_up(*given, divide_up(reply_length_, block)) : block;
    case dream: return given.value_or(512);
    case nemotron: return given.value_or(32);
    default: return given.value_or(block);
  }
}

void RevealRule::begin_block(int length, std::span<const int> masks) {
  const int count = static_cast<int>(masks.size());
  const int steps = steps_per_block();
  shares_.clear();
  if (settings_->is_aligned()) {
    share_evenly(shares_, settings_->blocks.size, steps);
    for (int& share : shares_) share = std::max(share, settings_->num_to_transfer);
  } else if (settings_->loop == nemotron) {
    const bool is_fixed_schedule = settings_->threshold == 1 && settings_->sampler == NemotronSampler::native;
    if (is_fixed_schedule) {
      share_evenly(shares_, count, steps);
    } else {
      shares_.assign(std::min(steps, length), 1);
    }
  } else if (settings_->loop != dream) {
    share_like_mdlm(shares_, count, steps);
  } else if (settings_->order == MaskOrder::random) {
    share_by_chance(masks, steps);
  } else {
    share_like_dream(shares_, count, steps);
  }
}

float RevealRule::random_priority(int position) const {
  return to_unit(random_word({settings_->sampling.seed, static_cast<uint32_t>(position), 0, RandomPurpose::reveal}, 0));
}

/// Dream tosses a coin for each mask at each step, so that it lasts to time t with probability t. Drawing the time of
/// each mask once comes to the same, and shows which steps need no pass.
void RevealRule::share_by_chance(std::span<const int> masks, int steps) {
  std::map<int, int> share_at_step;
  for (const int position : masks) {
    const auto step = static_cast<int>((1 - random_priority(position)) / (1 - kLastTime) * steps);
    ++share_at_step[std::min(step, steps - 1)];
  }
  for (const auto& [step, share] : share_at_step) shares_.push_back(share);
}

Candidate RevealRule::candidate(int position, const RowSummary& summary) const {
  Candidate result{position, summary.draw.token, settings_->confidence(summary)};
  switch (settings_->order) {
    case MaskOrder::random: result.priority = random_priority(position); break;
    case MaskOrder::confidence: result.priority = result.confidence; break;
    case MaskOrder::margin: result.priority = summary.top[0].probability - summary.top[1].probability; break;
    case MaskOrder::entropy: result.priority = -summary.entropy; break;
  }
  return result;
}

/// `product` is that of the confidences up to and with this rank.
bool RevealRule::is_confident(float confidence, int rank, int step, float product) const {
  const float threshold = settings_->threshold;
  if (settings_->is_aligned()) {
    const float progress = static_cast<float>(step) / static_cast<float>(std::max(1, steps_per_block() - 1));
    return confidence > std::lerp(threshold, settings_->min_threshold, progress);
  }
  if (settings_->loop != nemotron) return confidence > threshold;

  const float bar = 1 - settings_->sampling_scaling_factor / static_cast<float>(rank + 2);
  switch (settings_->sampler) {
    case NemotronSampler::native: return confidence >= threshold && threshold < 1;
    case NemotronSampler::fixed: return confidence >= threshold && rank < settings_->num_to_transfer;
    case NemotronSampler::threshold_ref: return confidence >= std::max(threshold, bar);
    case NemotronSampler::threshold_bound: return confidence >= std::clamp(bar, settings_->min_threshold, threshold);
    case NemotronSampler::cumulative_error: return product >= threshold;
  }
  return false;
}

void RevealRule::choose(std::vector<Candidate>& masks, int step) const {
  if (step >= steps() - 1) return;
  std::ranges::sort(masks, {}, [](const Candidate& mask) { return std::pair(-mask.priority, mask.position); });
  int chosen = 0;
  float product = 1;
  for (int rank = 0; rank < std::ssize(masks) && chosen < settings_->max_transfer_per_step; ++rank) {
    product *= masks[rank].confidence;
    if (rank < shares_[step] || is_confident(masks[rank].confidence, rank, step, product))
      masks[chosen++] = masks[rank];
  }
  masks.resize(chosen);
}

}  // namespace impasto
