#pragma once

#include <memory>

#include "models/drafters/draft_network.hpp"

namespace impasto {

/// DFlash fills a block of mask tokens in one pass. Its keys and values for the text so far are projections of the
/// target's hidden rows, which follow the blocks in a batch.
std::unique_ptr<DraftNetwork> load_dflash(const Config& config, const Weights& root, const DraftTarget& target);

}  // namespace impasto
