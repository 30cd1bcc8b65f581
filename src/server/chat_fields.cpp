#include "server/chat_fields.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/error.hpp"

namespace impasto::server {
namespace {

std::string one_of(const Field& field, std::initializer_list<std::string_view> words) {
  std::string word = field.text();
  if (std::ranges::count(words, word) == 0) {
    field.refuse(fmt::format("must be {}, not {}", fmt::join(words, " or "), quote(word)));
  }
  return word;
}

/// The member "function" of a tool, a call or a choice.
Field function_of(Field& holder) {
  if (const auto type = holder.take("type")) one_of(*type, {"function"});
  return holder.require("function");
}

ToolCall read_call(Field& call) {
  Field function = function_of(call);
  const std::optional<Field> arguments = function.take("arguments");
  ToolCall result{call.take_text("id"), function.require("name").text()};
  if (arguments) result.arguments = arguments->is_text() ? arguments->text() : arguments->object_json();
  return result;
}

// Other members are let through, as clients send back whatever a reply had.
Message read_message(Field& field, std::vector<MediaPart>& parts) {
  Message message{one_of(field.require("role"), {"system", "developer", "user", "assistant", "tool"})};
  if (message.role == "developer") message.role = "system";
  const auto content = message.role == "assistant" ? field.take("content") : field.require("content");
  if (content) read_content(*content, message, parts);
  message.reasoning = field.take_text("reasoning_content");
  if (message.reasoning.empty()) message.reasoning = field.take_text("reasoning");
  message.tool_call_id = field.take_text("tool_call_id");
  message.name = field.take_text("name");
  if (const auto calls = field.take("tool_calls")) {
    for (Field& call : calls->items()) message.tool_calls.push_back(read_call(call));
  }
  return message;
}

Tool read_tool(Field& field) {
  Field function = function_of(field);
  Tool tool{function.require("name").text(), function.take_text("description")};
  if (const auto parameters = function.take("parameters")) tool.parameters = parameters->object_json();
  return tool;
}

Tool named_by(Field& choice, const std::vector<Tool>& tools) {
  const Field name = function_of(choice).require("name");
  const auto found = std::ranges::find(tools, name.text(), &Tool::name);
  if (found == tools.end()) name.refuse(fmt::format("is {}, which is not among the tools", quote(name.text())));
  return *found;
}

}  // namespace

std::vector<Message> read_messages(const Field& list, std::vector<MediaPart>& parts) {
  std::vector<Message> messages;
  for (Field& message : list.items()) messages.push_back(read_message(message, parts));
  if (messages.empty()) list.refuse("is empty; give at least one");
  return messages;
}

void read_tools(Field& body, ToolFormat format, ChatOptions& chat, GenerationOptions& options) {
  constexpr size_t kMostTools = 512;
  ToolCalling calling{.format = format, .is_parallel = body.take_boolean("parallel_tool_calls", true)};
  if (const auto list = body.take("tools")) {
    for (Field& tool : list->items()) calling.tools.push_back(read_tool(tool));
    if (calling.tools.size() > kMostTools) list->refuse(fmt::format("has more than {} items", kMostTools));
  }
  std::optional<Field> choice = body.take("tool_choice");
  const bool is_named = choice && !choice->is_text();
  const std::string mode = choice && !is_named ? one_of(*choice, {"auto", "none", "required"}) : "auto";
  calling.is_required = is_named || mode == "required";
  if (calling.is_required && calling.tools.empty()) choice->refuse("asks for a call, but there are no tools");
  if (mode == "none" || calling.tools.empty()) return;

  chat.tools = calling.tools;
  if (is_named) {
    calling.tools = {named_by(*choice, chat.tools)};
    calling.is_parallel = false;
  }
  options.tool_calling = std::move(calling);
}

void read_thinking(Field& body, ChatOptions& chat, GenerationOptions& options) {
  if (const auto effort = body.take("reasoning_effort")) {
    options.enable_thinking = one_of(*effort, {"none", "minimal", "low", "medium", "high", "xhigh", "max"}) != "none";
  }
  std::optional<Field> variables = body.take("chat_template_kwargs");
  if (!variables) return;
  chat.variables = variables->object_json();
  options.enable_thinking = variables->take_boolean("enable_thinking", options.enable_thinking);
  for (const char* name : {"messages", "tools"}) {
    if (const auto member = variables->take(name)) member->refuse("cannot be set here; it is a field of the body");
  }
}

void read_response_format(Field& body, GenerationOptions& options) {
  std::optional<Field> format = body.take("response_format");
  if (!format) return;
  const std::string type = one_of(format->require("type"), {"text", "json_object", "json_schema"});
  if (type == "text") return;
  if (body.take("json_schema")) format->refuse("does not go with json_schema; leave one of them out");
  const auto schema = type == "json_schema" ? format->require("json_schema").take("schema") : format->take("schema");
  options.json_schema = schema ? schema->object_json() : R"({"type": "object"})";
}

}  // namespace impasto::server
