#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace impasto {

/// A function that a model may call.
struct Tool {
  std::string name;
  std::string description;
  std::string parameters;  ///< The JSON Schema of an object. Empty for a function that takes none.

  bool operator==(const Tool&) const = default;
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  ///< A JSON object.
};

/// How a model writes a call.
enum class ToolFormat : uint8_t {
  qwen,    ///< <tool_call>{"name": "find", "arguments": {"city": "Oslo"}}</tool_call>
  gemma4,  ///< <|tool_call>call:find{city:<|"|>Oslo<|"|>}<tool_call|>
};

struct ToolMarkers {
  std::string_view open;
  std::string_view close;
  std::string_view quote;  ///< On each side of a string.
};

constexpr ToolMarkers markers_of(ToolFormat format) {
  if (format == ToolFormat::gemma4) return {"<|tool_call>", "<tool_call|>", "<|\"|>"};
  return {"<tool_call>", "</tool_call>", "\""};
}

/// A constraint: the reply is free text and then calls of these tools, each with arguments that meet its schema.
/// Beside json_schema, the reply is either such calls or that document.
struct ToolCalling {
  ToolFormat format = ToolFormat::qwen;
  std::vector<Tool> tools;
  bool is_required = false;  ///< The reply is calls alone.
  bool is_parallel = true;   ///< There may be more than one.

  bool operator==(const ToolCalling&) const = default;
};

}  // namespace impasto
