#pragma once

#include <cstdint>
#include <vector>

#include "models/attention.hpp"
#include "models/rope.hpp"

namespace impasto {

/// Rotary positions in time, height and width (mRoPE, arXiv 2409.12191): each pair of a head turns with one of them.
class MultiRope {
 public:
  /// How the three shares that `mrope_section` gives lie among the pairs.
  enum class Order : uint8_t { contiguous, interleaved };

  MultiRope(const Config& parameters, RopeWaves waves, int head_size, Order order);

  /// For all layers of this pass. Text has one position on all three axes, and so needs no tables.
  Rotation operator()(Pass& pass) const;

 private:
  RopeWaves waves_;
  std::vector<int> axes_;  // for each pair
};

}  // namespace impasto
