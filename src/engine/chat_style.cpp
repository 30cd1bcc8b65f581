#include "engine/chat_style.hpp"

#include <vector>

#include <nlohmann/json.hpp>

#include "engine/chat_variables.hpp"
#include "models/towers/towers.hpp"

namespace impasto {
namespace {

bool writes(const ChatTemplate& chat_template, const Json& variables, std::string_view expected) {
  try {
    return chat_template.render(variables).find(expected) != std::string::npos;
  } catch (const Error&) {
    return false;
  }
}

std::optional<ToolFormat> find_tool_format(const ChatTemplate& chat_template, ChatStyle style) {
  const std::vector<Message> messages = {{"user", "?"}, {.role = "assistant", .tool_calls = {{"1", "probe", "{}"}}}};
  const ChatOptions options{.add_generation_prompt = false,
                            .tools = {{"probe", "?", R"({"type": "object", "properties": {}})"}}};
  style.tool_format = ToolFormat::qwen;  // with any, calls reach the template as they are
  const Json variables = chat_variables(messages, options, style);
  if (writes(chat_template, variables, "<|tool_call>call:probe{")) return ToolFormat::gemma4;
  if (writes(chat_template, variables, "<tool_call>\n{\"name\": \"probe\"")) return ToolFormat::qwen;
  return std::nullopt;
}

ChatStyle find_media_style(const ChatTemplate& chat_template, const MediaProcessor& processor) {
  const auto sample = [](std::vector<Attachment> attachments) {
    const std::vector<Message> messages = {{.role = "user", .content = "probe", .attachments = std::move(attachments)}};
    return chat_variables(messages, {}, {});
  };
  const Json with_parts = sample({{MediaKind::image}});
  ChatStyle style;
  // A template that expects text either fails on a list or prints it.
  if (!writes(chat_template, with_parts, "probe") || writes(chat_template, with_parts, "'probe'")) {
    style.content = ChatStyle::Content::text;
  } else if (!writes(chat_template, sample({}), "probe")) {
    style.content = ChatStyle::Content::parts;
  }
  for (const MediaKind kind : kMediaKinds) {
    const std::optional<Placeholder> placeholder = processor.placeholder(kind);
    if (!placeholder || writes(chat_template, sample({{kind}}), placeholder->text)) continue;
    style.spelled_out[kind] = placeholder->in_message.empty() ? placeholder->text : placeholder->in_message;
  }
  return style;
}

}  // namespace

ChatStyle find_chat_style(const ChatTemplate& chat_template, const MediaProcessor* processor) {
  ChatStyle style = processor != nullptr ? find_media_style(chat_template, *processor) : ChatStyle{};
  style.tool_format = find_tool_format(chat_template, style);
  return style;
}

}  // namespace impasto
