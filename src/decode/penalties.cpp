#include "decode/penalties.hpp"

#include <algorithm>

namespace impasto {

Penalties::Penalties(const GenerationOptions& options)
    : windows_{{{options.repetition_penalty == 1 ? 0 : options.repetition_penalty, options.repetition_context_size},
                {options.presence_penalty, options.presence_context_size},
                {options.frequency_penalty, options.frequency_context_size}}} {
  for (const auto& [token, bias] : options.logit_bias) entries_[token].bias = bias;
}

bool Penalties::follow_history() const {
  return std::ranges::any_of(windows_, [](const Window& window) { return window.strength != 0; });
}

void Penalties::count(Token token, size_t kind, int change) {
  Entry& entry = entries_[token];
  entry.counts[kind] += change;
  if (entry.bias == 0 && entry.counts == Entry{}.counts) entries_.erase(token);
}

std::span<const Adjustment> Penalties::adjustments(std::span<const Token> history) {
  for (; seen_ < std::ssize(history); ++seen_) {
    for (size_t kind = 0; kind < windows_.size(); ++kind) {
      const Window& window = windows_[kind];
      if (window.strength == 0) continue;
      count(history[seen_], kind, 1);
      if (window.size > 0 && seen_ >= window.size) count(history[seen_ - window.size], kind, -1);
    }
  }
  adjustments_.clear();
  for (const auto& [token, entry] : entries_) {
    adjustments_.push_back({
        .token = token,
        .bias = entry.bias,
        .repetition = entry.counts[repetition] > 0 ? windows_[repetition].strength : 1,
        .penalty = (entry.counts[presence] > 0 ? windows_[presence].strength : 0) +
                   windows_[frequency].strength * static_cast<float>(entry.counts[frequency]),
    });
  }
  return adjustments_;
}

}  // namespace impasto
