#include "text/chat_template.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/file.hpp"
#include "text/jinja/template.hpp"

namespace impasto {
namespace {

namespace fs = std::filesystem;

/// A dangling link counts, so that a broken download is reported instead of passed over.
bool is_present(const fs::path& path) {
  std::error_code absent;
  return exists(symlink_status(path, absent));
}

Json read_object_if_present(const fs::path& path) {
  Json json = is_present(path) ? read_json(path) : Json::object();
  if (!json.is_object()) {
    fail(ErrorKind::bad_checkpoint, "{} is not a JSON object; download it again", quote(path.string()));
  }
  return json;
}

/// The string at `key`, if `json` is an object that has one there.
const std::string* string_at(const Json& json, const char* key) {
  const auto found = json.find(key);
  return found != json.end() ? found->get_ptr<const std::string*>() : nullptr;
}

/// A token is a string, or an AddedToken object with its spelling as "content".
void add_token(Json& tokens, const std::string& name, const Json& token) {
  if (const auto* spelling = token.is_string() ? token.get_ptr<const std::string*>() : string_at(token, "content")) {
    tokens[name] = *spelling;
  }
}

void add_tokens(Json& tokens, const Json& file) {
  for (const auto& [key, value] : file.get_ref<const Json::object_t&>()) {
    if (key.ends_with("_token")) add_token(tokens, key, value);
    if (key == "extra_special_tokens" && value.is_object()) {
      for (const auto& [name, token] : value.get_ref<const Json::object_t&>()) add_token(tokens, name, token);
    }
  }
}

// As in transformers, special_tokens_map.json prevails in older checkpoints, which have no added_tokens_decoder. In
// newer ones it only fills in what the config does not mention.
Json read_special_tokens(const fs::path& folder, const Json& config) {
  Json map = read_object_if_present(folder / "special_tokens_map.json");
  Json tokens = Json::object();
  add_tokens(tokens, config);
  if (config.contains("added_tokens_decoder")) {
    for (const auto& entry : config.get_ref<const Json::object_t&>()) map.erase(entry.first);
  }
  add_tokens(tokens, map);
  return tokens;
}

struct Templates {
  std::optional<jinja::Template> standard;
  std::optional<jinja::Template> tool_use;

  bool any() const { return standard || tool_use; }
};

std::optional<jinja::Template> read_template_if_present(const fs::path& path) {
  if (!is_present(path)) return std::nullopt;
  return jinja::Template(read_file(path, jinja::kMostSourceBytes), quote(path.string()));
}

/// Reads "chat_template": a string, a list of objects with a name and a template, or an object of templates by name.
Templates templates_in(const Json& file, const fs::path& path) {
  const auto field = file.find("chat_template");
  if (field == file.end() || field->is_null()) return {};
  const std::string origin = "the chat_template in " + quote(path.string());
  if (field->is_string()) return {.standard = jinja::Template(field->get_ref<const std::string&>(), origin)};

  const auto named = [&](const char* name) -> std::optional<jinja::Template> {
    const std::string* source = string_at(*field, name);
    for (const Json& entry : *field) {
      if (const auto* own = string_at(entry, "name"); own != nullptr && *own == name)
        source = string_at(entry, "template");
    }
    if (source == nullptr) return std::nullopt;
    return jinja::Template(*source, fmt::format("{} ({})", origin, name));
  };
  Templates templates{named("default"), named("tool_use")};
  if (!templates.any()) {
    fail(ErrorKind::bad_checkpoint, "{} is neither a string nor a list with a 'default'; add a chat_template.jinja",
         origin);
  }
  return templates;
}

Templates find_templates(const fs::path& folder, const Json& config) {
  Templates templates{read_template_if_present(folder / "chat_template.jinja"),
                      read_template_if_present(folder / "additional_chat_templates" / "tool_use.jinja")};
  if (templates.any()) return templates;
  const fs::path processor_file = folder / "chat_template.json";
  templates = templates_in(read_object_if_present(processor_file), processor_file);
  if (templates.any()) return templates;
  return templates_in(config, folder / "tokenizer_config.json");
}

/// As transformers does, drops null fields and offers the reasoning under both names that templates read.
Json prepare_message(const Json& message) {
  if (!message.is_object()) {
    fail(ErrorKind::invalid_argument, "a message must be an object with a role, not a JSON {}", message.type_name());
  }
  Json prepared = Json::object();
  const Json* reasoning = nullptr;
  for (const char* name : {"reasoning", "thinking", "reasoning_content"}) {  // the last one given prevails
    if (const auto field = message.find(name); field != message.end() && !field->is_null()) reasoning = &*field;
  }
  if (reasoning != nullptr) prepared["thinking"] = *reasoning;
  for (const auto& [key, value] : message.get_ref<const Json::object_t&>()) {
    if (!value.is_null()) prepared[key] = value;
  }
  if (reasoning != nullptr) prepared["reasoning_content"] = *reasoning;
  return prepared;
}

}  // namespace

struct ChatTemplate::State {
  Templates templates;
  Json defaults;
};

std::optional<ChatTemplate> ChatTemplate::load(const fs::path& folder) {
  const Json config = read_object_if_present(folder / "tokenizer_config.json");
  Templates templates = find_templates(folder, config);
  if (!templates.any()) return std::nullopt;
  const auto state = std::make_shared<State>();
  state->templates = std::move(templates);
  state->defaults = read_special_tokens(folder, config);
  state->defaults["tools"] = nullptr;
  state->defaults["documents"] = nullptr;
  state->defaults["add_generation_prompt"] = false;
  return ChatTemplate(state);
}

std::string ChatTemplate::render(const Json& variables) const {
  const auto messages = variables.find("messages");
  if (messages == variables.end() || !messages->is_array() || messages->empty()) {
    fail(ErrorKind::invalid_argument, "there is no conversation to render; give 'messages' as a list of at least one");
  }
  Json all = state_->defaults;
  for (const auto& [name, value] : variables.get_ref<const Json::object_t&>()) {
    if (name != "messages") all[name] = value;
  }
  Json& prepared = all["messages"] = Json::array();
  for (const Json& message : *messages) prepared.push_back(prepare_message(message));

  const auto& [standard, tool_use] = state_->templates;
  if (tool_use && !all["tools"].is_null()) return tool_use->render(all);
  if (!standard) fail(ErrorKind::invalid_argument, "this model's only chat template is for tool use; give it tools");
  return standard->render(all);
}

std::optional<std::string> special_token_spelling(const fs::path& folder, std::string_view name) {
  const Json tokens = read_special_tokens(folder, read_object_if_present(folder / "tokenizer_config.json"));
  const std::string* spelling = string_at(tokens, std::string(name).c_str());
  return spelling != nullptr ? std::optional(*spelling) : std::nullopt;
}

}  // namespace impasto
