#pragma once

#include <array>
#include <span>
#include <vector>

#include "core/config.hpp"
#include "models/media_pass.hpp"

namespace impasto {

/// Rotary positions on a plane: the first half of a head's pairs turn with one coordinate, and the rest with the other.
class AxialRope {
 public:
  using Place = std::array<int, 2>;

  /// `theta` holds if the tower's config has none.
  AxialRope(const Config& config, int head_size, int pair_distance, float theta);

  Turns turns(Pass& pass, std::span<const Place> places) const;

 private:
  int head_size_;
  int pair_distance_;
  std::vector<float> frequencies_;
};

}  // namespace impasto
