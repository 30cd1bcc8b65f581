#pragma once

#include <optional>
#include <span>

#include "core/json.hpp"
#include "impasto/processor.hpp"
#include "text/chat_template.hpp"

namespace impasto {

/// Learns how a template writes calls by having it write one. Nothing if it cannot, or does so in another way.
std::optional<ToolFormat> find_tool_format(const ChatTemplate& chat_template);

/// What a template renders, in the shape that transformers gives it. Without `knows_tools`, tools, calls and their
/// results become text in Qwen's format.
Json chat_variables(std::span<const Message> messages, const ChatOptions& options, bool knows_tools);

}  // namespace impasto
