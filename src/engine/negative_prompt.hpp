#pragma once

#include <vector>

#include "engine/loading.hpp"

namespace impasto {

/// The prompt of the unconditional branch, as docs/guidance.md defines it. Empty without guidance.
std::vector<Token> find_negative_prompt(const LoadedModel& model, const Request& request, DecoderKind decoder);

}  // namespace impasto
