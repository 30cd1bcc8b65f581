#include "engine/chat_variables.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/utf8.hpp"

namespace impasto {
namespace {

Json parse_object(std::string_view text, std::string_view what) {
  Json json = parse_json(text, what, ErrorKind::invalid_argument);
  if (!json.is_object()) fail(ErrorKind::invalid_argument, "{} must be a JSON object, not {}", what, quote(text));
  return json;
}

Json describe(const Tool& tool) {
  require_utf8(tool.name, "a tool's name");
  require_utf8(tool.description, "a tool's description");
  Json function = {{"name", tool.name}};
  if (!tool.description.empty()) function["description"] = tool.description;
  if (!tool.parameters.empty()) {
    function["parameters"] = parse_object(tool.parameters, "the parameters of " + quote(tool.name));
  }
  return function;
}

Json describe(const ToolCall& call) {
  require_utf8(call.name, "a call's name");
  const std::string_view arguments = call.arguments.empty() ? "{}" : std::string_view(call.arguments);
  return {{"name", call.name}, {"arguments", parse_object(arguments, "the arguments of " + quote(call.name))}};
}

Json describe(const Message& message) {
  require_utf8(message.role, "a message's role");
  for (const std::string* text : {&message.content, &message.reasoning, &message.tool_call_id, &message.name}) {
    require_utf8(*text, fmt::format("the {} message", quote(message.role)));
  }
  Json json = {{"role", message.role}, {"content", message.content}};
  if (!message.reasoning.empty()) json["reasoning_content"] = message.reasoning;
  if (!message.tool_call_id.empty()) json["tool_call_id"] = message.tool_call_id;
  if (!message.name.empty()) json["name"] = message.name;
  for (const ToolCall& call : message.tool_calls) {
    json["tool_calls"].push_back({{"id", call.id}, {"type", "function"}, {"function", describe(call)}});
  }
  return json;
}

void add_paragraph(std::string& text, std::string_view paragraph) {
  if (!text.empty()) text += "\n";
  text += paragraph;
}

std::string instructions_for(std::span<const Tool> tools) {
  std::string text = "These functions are at your disposal:\n<tools>\n";
  for (const Tool& tool : tools) text += describe(tool).dump() + "\n";
  return text + "</tools>\nTo call one, write:\n<tool_call>\n{\"name\": NAME, \"arguments\": {...}}\n</tool_call>";
}

/// The same conversation in turns of the system, the user and the assistant that hold text alone.
std::vector<Message> spell_out_tools(std::span<const Message> messages, std::span<const Tool> tools) {
  std::vector<Message> plain;
  bool follows_result = false;
  for (const Message& message : messages) {
    const bool is_result = message.role == "tool";
    if (!is_result) {
      plain.push_back(message);
      for (const ToolCall& call : std::exchange(plain.back().tool_calls, {})) {
        add_paragraph(plain.back().content, fmt::format("<tool_call>\n{}\n</tool_call>", describe(call).dump()));
      }
    } else {
      if (!follows_result) plain.push_back({"user"});
      add_paragraph(plain.back().content, fmt::format("<tool_response>\n{}\n</tool_response>", message.content));
    }
    follows_result = is_result;
  }
  if (tools.empty()) return plain;
  if (plain.empty() || plain.front().role != "system") plain.insert(plain.begin(), {"system"});
  add_paragraph(plain.front().content, instructions_for(tools));
  return plain;
}

}  // namespace

std::optional<ToolFormat> find_tool_format(const ChatTemplate& chat_template) {
  const std::vector<Message> messages = {{"user", "?"}, {.role = "assistant", .tool_calls = {{"1", "probe", "{}"}}}};
  const ChatOptions options{.add_generation_prompt = false,
                            .tools = {{"probe", "?", R"({"type": "object", "properties": {}})"}}};
  try {
    const std::string text = chat_template.render(chat_variables(messages, options, true));
    if (text.find("<|tool_call>call:probe{") != std::string::npos) return ToolFormat::gemma4;
    if (text.find("<tool_call>\n{\"name\": \"probe\"") != std::string::npos) return ToolFormat::qwen;
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Json chat_variables(std::span<const Message> messages, const ChatOptions& options, bool knows_tools) {
  Json variables = {{"messages", Json::array()},
                    {"add_generation_prompt", options.add_generation_prompt},
                    {"enable_thinking", options.enable_thinking}};
  if (knows_tools) {
    for (const Message& message : messages) variables["messages"].push_back(describe(message));
    for (const Tool& tool : options.tools) {
      variables["tools"].push_back({{"type", "function"}, {"function", describe(tool)}});
    }
  } else {
    for (const Message& message : spell_out_tools(messages, options.tools)) {
      variables["messages"].push_back(describe(message));
    }
  }
  if (options.variables.empty()) return variables;
  const Json given = parse_object(options.variables, "the chat template's variables");
  for (const auto& member : given.items()) {
    if (!member.value().is_null() || !variables.contains(member.key())) variables[member.key()] = member.value();
  }
  return variables;
}

}  // namespace impasto
