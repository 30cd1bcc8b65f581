#pragma once

#include "text/bpe/piece.hpp"
#include "text/bpe/setting.hpp"

namespace impasto::bpe {

/// The step that rewrites text before it is split. It yields at most one piece.
Step read_normalizer(const Setting& setting);

}  // namespace impasto::bpe
