#pragma once

#include <filesystem>
#include <optional>

#include "checkpoint/locate.hpp"
#include "impasto/processor.hpp"
#include "text/chat_template.hpp"
#include "text/tokenizer.hpp"

namespace impasto {

/// The text side of a checkpoint.
class TextModel {
 public:
  explicit TextModel(const std::filesystem::path& folder);

  /// The id of the token that tokenizer_config.json names in this role, such as "eos_token".
  std::optional<Token> special_token(std::string_view role) const;

  const Tokenizer& tokenizer() const { return tokenizer_; }
  bool has_chat_template() const { return chat_template_ || template_failure_; }
  const ChatTemplate& chat_template() const;
  /// Absent if the template does not write calls in a known format.
  std::optional<ToolFormat> tool_format() const { return tool_format_; }

 private:
  std::filesystem::path folder_;
  Tokenizer tokenizer_;
  std::optional<ChatTemplate> chat_template_;
  std::optional<ToolFormat> tool_format_;
  std::exception_ptr template_failure_;  // a model with a broken template can still take raw prompts
};

CheckpointRequest request_for(const Source& source, FileSet files);

}  // namespace impasto
