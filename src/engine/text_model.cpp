#include "engine/text_model.hpp"

#include "core/error.hpp"
#include "media/source.hpp"
#include "models/families.hpp"
#include "models/towers/towers.hpp"

namespace impasto {

TextModel::TextModel(const std::filesystem::path& folder)
    : folder_(folder), tokenizer_(Tokenizer::load_folder(folder)) {
  load_media_processor();
  try {
    chat_template_ = ChatTemplate::load(folder);
    if (chat_template_) chat_style_ = find_chat_style(*chat_template_, media_processor());
  } catch (const Error&) {
    template_failure_ = std::current_exception();
  }
}

void TextModel::load_media_processor() {
  try {
    const Family& family = find_family(Config::load(folder_ / "config.json"));
    model_type_ = family.model_type;
    if (family.load_processor == nullptr) return;
    media_processor_ = family.load_processor(ProcessorFiles::load(folder_, tokenizer_));
  } catch (const Error&) {
    media_failure_ = std::current_exception();
  }
}

Placeholder TextModel::placeholder(MediaKind kind) const {
  if (media_failure_) std::rethrow_exception(media_failure_);
  std::optional<Placeholder> placeholder = media_processor_ ? media_processor_->placeholder(kind) : std::nullopt;
  if (placeholder) return std::move(*placeholder);
  fail(ErrorKind::unsupported, "this {} model takes no {} input; leave it out, or use a model that does, such as {}",
       model_type_, name_of(kind), kind == MediaKind::audio ? "Gemma 4 E2B" : kDefaultVisionModel);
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
