#pragma once

#include <memory>

#include "models/drafters/draft_network.hpp"

namespace impasto {

/// Gemma 4's multi-token prediction. Its layers have no keys or values: they query those of the target's last layer of
/// the same type, so its passes take the target's layouts.
std::unique_ptr<DraftNetwork> load_gemma4_assistant(const Config& config, const Weights& root, const WeightFiles* files,
                                                    const DraftTarget& target);

}  // namespace impasto
