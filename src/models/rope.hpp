#pragma once

#include <vector>

#include "backend/ops.hpp"
#include "core/config.hpp"

namespace impasto {

class WeightStore;

/// Those of the first `pairs` pairs of a head of this width, unstretched.
std::vector<float> plain_frequencies(int pairs, int width, float theta);

/// A Rope on the host.
struct RopeWaves {
  std::vector<float> frequencies;
  int pair_distance = 0;
  float amplitude = 1;

  Rope load(WeightStore& store) const;
};

/// Makes the rotary table that `parameters` describe: a config's `rope_parameters`, or its older `rope_scaling`.
/// `theta` and `rotated_share` (partial_rotary_factor) hold where the parameters do not give their own.
RopeWaves read_rope(const Config& parameters, int head_size, float theta, int context, float rotated_share = 1);
/// The same, on the device.
Rope load_rope(WeightStore& store, const Config& parameters, int head_size, float theta, int context,
               float rotated_share = 1);

/// The context that YaRN reaches. Those who add it to a config often leave `context` as it was.
int stretched_context(const Config& parameters, int context);

/// Whichever of `rope_parameters` and `rope_scaling` the config has.
Config rope_parameters(const Config& config);

}  // namespace impasto
