#pragma once

#include <span>
#include <vector>

#include "impasto/benchmark.hpp"
#include "models/pass.hpp"

namespace impasto {

struct StepProfile {
  std::vector<PhaseTime> phases;  ///< In the order in which they first occur.
  double experts_touched = 0;     ///< The mean over the layers that have experts.
};

/// Sums the times of a pass that has just run by phase, and counts the bytes that each phase cannot avoid reading.
StepProfile profile_step(Backend& backend, const Pass& pass, std::span<const double> op_seconds);

}  // namespace impasto
