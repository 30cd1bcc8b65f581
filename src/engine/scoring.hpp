#pragma once

#include <span>

#include "engine/order.hpp"

namespace impasto {

/// An order whose reply is the tokens from `first` on, whatever the model makes of them, each with its logprobs.
/// The tokens must outlive the reply.
Order order_for_scoring(const LoadedModel& model, std::span<const Token> tokens, int first);

}  // namespace impasto
