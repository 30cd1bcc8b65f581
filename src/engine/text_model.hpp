#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "checkpoint/locate.hpp"
#include "engine/chat_style.hpp"
#include "impasto/processor.hpp"
#include "text/chat_template.hpp"
#include "text/tokenizer.hpp"

namespace impasto {

class MediaProcessor;
struct Placeholder;

/// The side of a checkpoint that needs no weights.
class TextModel {
 public:
  explicit TextModel(const std::filesystem::path& folder);
  TextModel(const TextModel&) = delete;
  TextModel& operator=(const TextModel&) = delete;
  ~TextModel() = default;

  /// The id of the token that tokenizer_config.json names in this role, such as "eos_token".
  std::optional<Token> special_token(std::string_view role) const;

  const Tokenizer& tokenizer() const { return tokenizer_; }
  bool has_chat_template() const { return chat_template_ || template_failure_; }
  const ChatTemplate& chat_template() const;
  const ChatStyle& chat_style() const { return chat_style_; }
  /// Absent if the template does not write calls in a known format.
  std::optional<ToolFormat> tool_format() const { return chat_style_.tool_format; }

  /// Null if the model takes no media.
  const MediaProcessor* media_processor() const { return media_processor_.get(); }
  /// Says why not, if the model does not take this kind.
  Placeholder placeholder(MediaKind kind) const;

 private:
  void load_media_processor();

  std::filesystem::path folder_;
  Tokenizer tokenizer_;
  std::optional<ChatTemplate> chat_template_;
  ChatStyle chat_style_;
  std::exception_ptr template_failure_;  // a model with a broken template can still take raw prompts
  std::string model_type_ = "text";
  std::shared_ptr<const MediaProcessor> media_processor_;
  std::exception_ptr media_failure_;  // and one with a broken processor, text
};

CheckpointRequest request_for(const Source& source, FileSet files);

}  // namespace impasto
