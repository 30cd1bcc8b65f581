#pragma once

#include <string_view>
#include <vector>

#include "media/source.hpp"

namespace impasto::image {

/// One of Ideogram 4's published ways to sample.
struct Preset {
  std::string_view name;
  int steps;
  double mean;  ///< Of the logit of the level of noise, at 512 by 512 pixels.
  double deviation;
  int gentle_steps;  ///< The last ones, which have less guidance.

  /// An empty name is the default. Letter case does not matter.
  static const Preset& named(std::string_view name);

  std::vector<float> guidance() const;
};

inline constexpr float kIdeogramGuidance = 7;

/// The level of noise before each step, and the 0 after the last.
std::vector<float> klein_sigmas(int steps, ImageSize size);
std::vector<float> ideogram_sigmas(int steps, ImageSize size, const Preset& preset);

}  // namespace impasto::image
