#pragma once

#include <span>
#include <vector>

#include "models/pass.hpp"

namespace impasto {

/// A Pass that runs on its own, apart from any request's batch.
class TowerPass : public Pass {
 public:
  explicit TowerPass(Backend& backend);

  /// An f32 matrix on the device with these rows.
  Tensor rows(std::span<const float> values, int cols);
  /// Runs what has been recorded, returns the rows of `out`, which is f32 and dense, and begins a new recording.
  std::vector<float> finish(Tensor out);

 private:
  Backend* device_;
};

}  // namespace impasto
