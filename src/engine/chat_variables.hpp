#pragma once

#include <span>

#include "core/json.hpp"
#include "engine/chat_style.hpp"
#include "impasto/processor.hpp"

namespace impasto {

/// What a template renders, in the shape that transformers gives it. For one that knows no format of calls, tools,
/// calls and their results become text in Qwen's.
Json chat_variables(std::span<const Message> messages, const ChatOptions& options, const ChatStyle& style);

}  // namespace impasto
