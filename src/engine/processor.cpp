#include "impasto/processor.hpp"

#include <nlohmann/json.hpp>

#include "engine/chat_variables.hpp"
#include "engine/text_model.hpp"
#include "models/towers/towers.hpp"

namespace impasto {

Processor Processor::load(const Source& source) {
  return Processor(std::make_shared<const TextModel>(locate_checkpoint(request_for(source, FileSet::text))));
}

std::vector<Token> Processor::encode(std::string_view text, bool add_special_tokens) const {
  const Tokenizer& tokenizer = text_->tokenizer();
  std::vector<Token> tokens = tokenizer.encode(text, add_special_tokens);
  const bool has_two_starts = add_special_tokens && tokens.size() > 1 && tokens[0] == tokens[1] &&
                              tokenizer.is_special(tokens[0]) && !tokenizer.encode("", true).empty();
  return has_two_starts ? tokenizer.encode(text, false) : tokens;
}

std::string Processor::decode(std::span<const Token> tokens, bool skip_special_tokens) const {
  return text_->tokenizer().decode(tokens, skip_special_tokens);
}

std::string_view Processor::bytes(Token token) const { return text_->tokenizer().bytes(token); }

ToolFormat Processor::tool_format() const { return text_->tool_format().value_or(ToolFormat::qwen); }

bool Processor::has_chat_template() const { return text_->has_chat_template(); }

std::string Processor::apply_chat_template(std::span<const Message> messages, const ChatOptions& options) const {
  for (const Message& message : messages) {
    for (const Attachment& attachment : message.attachments) text_->placeholder(attachment.kind);
  }
  const ChatTemplate& chat_template = text_->chat_template();
  return chat_template.render(chat_variables(messages, options, text_->chat_style()));
}

}  // namespace impasto
