#pragma once

#include <memory>

#include "models/drafters/draft_network.hpp"

namespace impasto {

/// EAGLE-3, as the speculators library saves it or as SpecForge does. A row is a position's hidden state and the token
/// after it. The state comes from three of the target's layers, and for a draft from the drafter's last row.
std::unique_ptr<DraftNetwork> load_eagle3(const Config& config, const Weights& root, const WeightFiles* files,
                                          const DraftTarget& target);

}  // namespace impasto
