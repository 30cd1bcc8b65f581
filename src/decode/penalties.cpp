#include "decode/penalties.hpp"

#include <algorithm>

namespace impasto {

Penalties::Penalties(const GenerationOptions& options)
    : windows_{{{options.repetition_penalty == 1 ? 0 : options.repetition_penalty, options.repetition_context_size},
                {options.presence_penalty, options.presence_context_size},
                {options.frequency_penalty, options.frequency_context_size}}} {
  for (const auto& [token, bias] : options.logit_bias) entries_[token].bias = bias;
}

void Penalties::count(Token token, size_t kind, int change) {
  Entry& entry = entries_[token];
  entry.counts[kind] += change;
  if (entry.bias == 0 && entry.counts == Entry{}.counts) entries_.erase(token);
}

void Penalties::slide(int change) {
  const auto last = static_cast<int>(seen_.size()) - 1;
  for (size_t kind = 0; kind < windows_.size(); ++kind) {
    const Window& window = windows_[kind];
    if (window.strength == 0) continue;
    count(seen_[last], kind, change);
    if (window.size > 0 && last >= window.size) count(seen_[last - window.size], kind, -change);
  }
}

void Penalties::list(std::vector<Adjustment>& adjustments) const {
  adjustments.clear();
  for (const auto& [token, entry] : entries_) {
    adjustments.push_back({
        .token = token,
        .bias = entry.bias,
        .repetition = entry.counts[repetition] > 0 ? windows_[repetition].strength : 1,
        .penalty = (entry.counts[presence] > 0 ? windows_[presence].strength : 0) +
                   windows_[frequency].strength * static_cast<float>(entry.counts[frequency]),
    });
  }
}

std::span<const Adjustment> Penalties::adjustments(std::span<const Token> history) {
  for (const Token token : history.subspan(seen_.size())) {
    seen_.push_back(token);
    slide(1);
  }
  list(adjustments_);
  return adjustments_;
}

std::span<const std::span<const Adjustment>> Penalties::adjustments_after(std::span<const Token> guesses) {
  ahead_.assign(guesses.size(), adjustments_);
  if (std::ranges::all_of(windows_, [](const Window& window) { return window.strength == 0; })) return ahead_;
  if (lists_ahead_.size() < guesses.size()) lists_ahead_.resize(guesses.size());
  for (size_t index = 0; index < guesses.size(); ++index) {
    seen_.push_back(guesses[index]);
    slide(1);
    list(lists_ahead_[index]);
    ahead_[index] = lists_ahead_[index];
  }
  for (size_t left = guesses.size(); left > 0; --left) {
    slide(-1);
    seen_.pop_back();
  }
  return ahead_;
}

}  // namespace impasto
