#include "engine/stop_strings.hpp"

#include <algorithm>

namespace impasto {

std::string StopStrings::push(std::string_view text) {
  if (has_stopped_) return {};
  held_ += text;
  size_t certain = std::string::npos;
  for (const std::string& stop : stops_) certain = std::min(certain, held_.find(stop));
  if (certain != std::string::npos) {
    has_stopped_ = true;
    return finish().substr(0, certain);
  }

  const auto could_begin_at = [&](size_t at) {
    const std::string_view tail = std::string_view(held_).substr(at);
    return std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(tail); });
  };
  certain = 0;
  while (certain < held_.size() && !could_begin_at(certain)) ++certain;
  std::string released = held_.substr(0, certain);
  held_.erase(0, certain);
  return released;
}

}  // namespace impasto
