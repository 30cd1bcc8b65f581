#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/json.hpp"

namespace impasto {

/// A checkpoint's Jinja chat template, rendered as transformers renders it. Immutable, cheap to copy, and safe to
/// share between threads. text/jinja/limits.hpp bounds what a template may do.
class ChatTemplate {
 public:
  /// Takes the folder's chat_template.jinja, else chat_template.json, else the chat_template of tokenizer_config.json,
  /// along with the special tokens (bos_token, ...) that templates read. Returns nothing if there is no template.
  static std::optional<ChatTemplate> load(const std::filesystem::path& folder);

  /// `variables` is an object: messages, tools, add_generation_prompt, enable_thinking, and whatever else the template
  /// reads. A template that calls raise_exception gives an invalid_argument Error with its message.
  std::string render(const Json& variables) const;

 private:
  struct State;
  explicit ChatTemplate(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// How the folder's tokenizer_config.json or special_tokens_map.json spells the token `name`, such as "eos_token".
std::optional<std::string> special_token_spelling(const std::filesystem::path& folder, std::string_view name);

}  // namespace impasto
