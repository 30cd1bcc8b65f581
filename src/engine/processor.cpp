#include "impasto/processor.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/utf8.hpp"
#include "engine/text_model.hpp"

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

bool Processor::has_chat_template() const { return text_->has_chat_template(); }

std::string Processor::apply_chat_template(std::span<const Message> messages, const ChatOptions& options) const {
  Json variables = {{"messages", Json::array()},
                    {"add_generation_prompt", options.add_generation_prompt},
                    {"enable_thinking", options.enable_thinking}};
  for (const Message& message : messages) {
    require_utf8(message.role, "a message's role");
    require_utf8(message.content, fmt::format("the {} message", quote(message.role)));
    variables["messages"].push_back({{"role", message.role}, {"content", message.content}});
  }
  if (!options.variables.empty()) {
    const Json more = parse_json(options.variables, "the chat template's variables", ErrorKind::invalid_argument);
    if (!more.is_object()) fail(ErrorKind::invalid_argument, "the chat template's variables must be a JSON object");
    variables.update(more);
  }
  return text_->chat_template().render(variables);
}

}  // namespace impasto
