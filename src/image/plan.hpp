#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "image/layout.hpp"
#include "impasto/image.hpp"
#include "media/source.hpp"

namespace impasto::image {

/// A request with the model's defaults filled in.
struct Plan {
  ImageSize size;  ///< In pixels.
  uint64_t seed = 0;
  std::vector<float> sigmas;    ///< The level of noise before each step, and after the last.
  std::vector<float> guidance;  ///< For each step.
  std::string preset;
  bool caches_references = false;

  int steps() const { return static_cast<int>(guidance.size()); }
};

/// Refuses what this model cannot make.
Plan make_plan(const Request& request, const Layout& layout);

}  // namespace impasto::image
