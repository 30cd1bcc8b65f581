#include "decode/thinking_budget.hpp"

#include <algorithm>

namespace impasto {
namespace {

bool ends_with(std::span<const Token> tokens, std::span<const Token> marker) {
  return tokens.size() >= marker.size() && std::ranges::equal(tokens.last(marker.size()), marker);
}

}  // namespace

bool leaves_reasoning_open(std::span<const Token> prompt, const ThinkingMarkers& markers) {
  for (; !prompt.empty() && !ends_with(prompt, markers.end); prompt = prompt.first(prompt.size() - 1)) {
    if (ends_with(prompt, markers.start)) return true;
    if (std::ranges::count(markers.turn_ends, prompt.back()) > 0) break;
  }
  return false;
}

ThinkingBudget::ThinkingBudget(int budget, const ThinkingMarkers& markers, std::span<const Token> prompt)
    : left_(budget),
      markers_(&markers),
      closing_(markers.line_break),
      is_thinking_(leaves_reasoning_open(prompt, markers)) {
  closing_.insert(closing_.end(), markers.end.begin(), markers.end.end());
}

std::span<const Token> ThinkingBudget::observe(std::span<const Token> reply) {
  if (is_thinking_ && ends_with(reply, markers_->end)) {
    is_thinking_ = false;
  } else if (ends_with(reply, markers_->start)) {
    is_thinking_ = true;
  } else if (is_thinking_ && --left_ < 0) {
    is_thinking_ = false;
    return closing_;
  }
  return {};
}

}  // namespace impasto
