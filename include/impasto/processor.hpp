#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "impasto/tools.hpp"
#include "impasto/types.hpp"

namespace impasto {

inline constexpr std::string_view kDefaultModel = "HuggingFaceTB/SmolLM2-360M-Instruct";
inline constexpr std::string_view kDefaultVisionModel = "HuggingFaceTB/SmolVLM-256M-Instruct";

/// Where a checkpoint comes from.
struct Source {
  std::string model{kDefaultModel};  ///< A folder, or a Hub id: org/repo[/subfolder].
  std::string revision = "main";
  bool force_download = false;
  ProgressCallback progress;  ///< May throw to cancel.
  NoticeCallback notice;
};

/// Where a picture, a video or a sound stands in a message. The chat template leaves a placeholder there.
struct Attachment {
  MediaKind kind = MediaKind::image;
  size_t offset = 0;  ///< How many bytes of the content come before it.
};

struct Message {
  std::string role;
  std::string content;
  std::string reasoning;                ///< What the assistant thought first.
  std::vector<ToolCall> tool_calls;     ///< What it called after its content.
  std::string tool_call_id;             ///< The call that a message with the role "tool" answers.
  std::string name;                     ///< Of the speaker, or of the tool that answers.
  std::vector<Attachment> attachments;  ///< In order.
};

struct ChatOptions {
  bool add_generation_prompt = true;
  bool enable_thinking = false;
  std::string variables;  ///< A JSON object of more variables for the template, which override the rest.
  /// A template that knows neither format of calls gets them in Qwen's, as part of the messages' text.
  std::vector<Tool> tools;
};

class TextModel;

/// A checkpoint's tokenizer and chat template. Copies share one immutable state, and threads may share a copy.
class Processor {
 public:
  /// Fetches no weights.
  static Processor load(const Source& source);
  explicit Processor(std::shared_ptr<const TextModel> text) : text_(std::move(text)) {}

  /// With `add_special_tokens`, the text gets those that the tokenizer puts around it, unless it spells them out.
  /// The result of apply_chat_template needs none.
  std::vector<Token> encode(std::string_view text, bool add_special_tokens = false) const;
  std::string decode(std::span<const Token> tokens, bool skip_special_tokens = false) const;
  /// What a token spells in the middle of a text, which may be part of a character.
  std::string_view bytes(Token token) const;

  /// How the chat template writes calls, and so how the model will.
  ToolFormat tool_format() const;
  bool has_chat_template() const;
  std::string apply_chat_template(std::span<const Message> messages, const ChatOptions& options = {}) const;

 private:
  friend class Vocabulary;
  std::shared_ptr<const TextModel> text_;
};

}  // namespace impasto
