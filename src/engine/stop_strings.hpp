#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace impasto {

/// Passes streamed text on up to the first stop string, and holds back whatever could still turn into one.
class StopStrings {
 public:
  explicit StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  /// The text that is now certain to be part of the reply.
  std::string push(std::string_view text);
  /// What was held back, when the reply ends otherwise.
  std::string finish() { return std::exchange(held_, {}); }
  bool has_stopped() const { return has_stopped_; }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  bool has_stopped_ = false;
};

}  // namespace impasto
