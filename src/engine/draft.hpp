#pragma once

#include <span>

#include "decode/reply.hpp"
#include "text/detokenizer.hpp"

namespace impasto {

/// Spells a canvas as far as its first stop token, continuing from the reply's `detokenizer`.
Draft make_draft(std::span<const DraftPosition> positions, Detokenizer detokenizer, const Reply& reply);

}  // namespace impasto
