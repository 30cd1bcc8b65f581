#include "engine/text_model.hpp"

#include "core/error.hpp"
#include "engine/chat_variables.hpp"

namespace impasto {

TextModel::TextModel(const std::filesystem::path& folder)
    : folder_(folder), tokenizer_(Tokenizer::load_folder(folder)) {
  try {
    chat_template_ = ChatTemplate::load(folder);
    if (chat_template_) tool_format_ = find_tool_format(*chat_template_);
  } catch (const Error&) {
    template_failure_ = std::current_exception();
  }
}

std::optional<Token> TextModel::special_token(std::string_view role) const {
  const std::optional<std::string> spelling = special_token_spelling(folder_, role);
  return spelling ? tokenizer_.find(*spelling) : std::nullopt;
}

const ChatTemplate& TextModel::chat_template() const {
  if (template_failure_) std::rethrow_exception(template_failure_);
  if (!chat_template_) {
    fail(ErrorKind::unsupported, "{} has no chat template; use an instruction-tuned model, or one raw prompt",
         quote(folder_.string()));
  }
  return *chat_template_;
}

CheckpointRequest request_for(const Source& source, FileSet files) {
  return {source.model, source.revision, source.force_download, files, source.progress, source.notice};
}

}  // namespace impasto
