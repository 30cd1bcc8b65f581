#pragma once

#include <vector>

#include "impasto/options.hpp"
#include "impasto/processor.hpp"
#include "server/content.hpp"
#include "server/fields.hpp"

// The structured fields of a request, in OpenAI's shapes.

namespace impasto::server {

/// Appends their media to `parts`, in order.
std::vector<Message> read_messages(const Field& list, std::vector<MediaPart>& parts);

/// tools, tool_choice and parallel_tool_calls: what the model is shown, and what it is held to.
void read_tools(Field& body, ToolFormat format, ChatOptions& chat, GenerationOptions& options);

/// reasoning_effort, and chat_template_kwargs with its enable_thinking.
void read_thinking(Field& body, ChatOptions& chat, GenerationOptions& options);

void read_response_format(Field& body, GenerationOptions& options);

}  // namespace impasto::server
