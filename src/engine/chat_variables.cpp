#include "engine/chat_variables.hpp"

#include <utility>

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/utf8.hpp"
#include "media/source.hpp"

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

Json text_part(std::string_view text) { return {{"type", "text"}, {"text", text}}; }

Json describe_content(const Message& message) {
  if (message.attachments.empty()) return message.content;
  Json parts = Json::array();
  size_t done = 0;
  const auto add_text_until = [&](size_t offset) {
    if (offset < done || offset > message.content.size()) {
      fail(ErrorKind::invalid_argument, "an attachment has offset {}, but it must be from {} to the message's {} bytes",
           offset, done, message.content.size());
    }
    const std::string_view text = std::string_view(message.content).substr(done, offset - done);
    require_utf8(text, "the text before an attachment");
    if (!text.empty()) parts.push_back(text_part(text));
    done = offset;
  };
  for (const Attachment& attachment : message.attachments) {
    add_text_until(attachment.offset);
    parts.push_back({{"type", name_of(attachment.kind)}});
  }
  add_text_until(message.content.size());
  return parts;
}

/// The string at `key`, if `json` is an object that has one there.
std::optional<std::string> text_at(const Json& json, const char* key) {
  const auto found = json.find(key);
  return found != json.end() && found->is_string() ? std::optional(found->get<std::string>()) : std::nullopt;
}

void fit_content(Json& content, const ChatStyle& style) {
  if (content.is_string() && style.content == ChatStyle::Content::parts) {
    content = Json::array({text_part(content.get<std::string>())});
  }
  if (!content.is_array()) return;
  std::string joined;
  bool is_all_text = true;
  for (Json& part : content) {
    for (const auto& [kind, spelling] : style.spelled_out) {
      if (text_at(part, "type") == name_of(kind)) part = text_part(spelling);
    }
    const std::optional<std::string> text = text_at(part, "text");
    joined += text.value_or("");
    is_all_text = is_all_text && text;
  }
  if (is_all_text && style.content == ChatStyle::Content::text) content = joined;
}

Json describe(const Message& message) {
  require_utf8(message.role, "a message's role");
  for (const std::string* text : {&message.content, &message.reasoning, &message.tool_call_id, &message.name}) {
    require_utf8(*text, fmt::format("the {} message", quote(message.role)));
  }
  Json json = {{"role", message.role}, {"content", describe_content(message)}};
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

void add_result(Message& turn, const Message& result) {
  add_paragraph(turn.content, "<tool_response>\n");
  for (const auto& [kind, offset] : result.attachments)
    turn.attachments.push_back({kind, turn.content.size() + offset});
  turn.content += result.content + "\n</tool_response>";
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
      add_result(plain.back(), message);
    }
    follows_result = is_result;
  }
  if (tools.empty()) return plain;
  if (plain.empty() || plain.front().role != "system") plain.insert(plain.begin(), {"system"});
  add_paragraph(plain.front().content, instructions_for(tools));
  return plain;
}

void add_given(Json& variables, std::string_view json) {
  const Json given = parse_object(json, "the chat template's variables");
  for (const auto& member : given.items()) {
    if (!member.value().is_null() || !variables.contains(member.key())) variables[member.key()] = member.value();
  }
}

}  // namespace

Json chat_variables(std::span<const Message> messages, const ChatOptions& options, const ChatStyle& style) {
  Json variables = {{"messages", Json::array()},
                    {"add_generation_prompt", options.add_generation_prompt},
                    {"enable_thinking", options.enable_thinking}};
  if (style.tool_format) {
    for (const Message& message : messages) variables["messages"].push_back(describe(message));
    for (const Tool& tool : options.tools) {
      variables["tools"].push_back({{"type", "function"}, {"function", describe(tool)}});
    }
  } else {
    for (const Message& message : spell_out_tools(messages, options.tools)) {
      variables["messages"].push_back(describe(message));
    }
  }
  if (!options.variables.empty()) add_given(variables, options.variables);
  for (Json& message : variables["messages"]) {
    if (message.contains("content")) fit_content(message["content"], style);
  }
  return variables;
}

}  // namespace impasto
