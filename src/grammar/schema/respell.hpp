#pragma once

#include <span>
#include <string_view>

#include "grammar/schema/plan.hpp"

namespace impasto::grammar {

/// Any text in which `marker` does not occur.
Term text_without(Terms& text, std::string_view marker);

/// Changes part of a plan to the notation of Gemma 4's tool calls: a string stands between two `quote`s with no
/// escapes, so it cannot hold one, and a plain key may stand bare. The plan's strings must be terms of `text`.
void respell(std::span<ValuePlan> values, std::span<ObjectPlan> objects, Terms& text, std::string_view quote);

}  // namespace impasto::grammar
