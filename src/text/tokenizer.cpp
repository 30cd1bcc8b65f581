#include "text/tokenizer.hpp"

#include <utility>

#include "core/file.hpp"
#include "text/bpe/pipeline.hpp"
#include "text/bpe/qwen2_files.hpp"
#include "text/detokenizer.hpp"

namespace impasto {

Tokenizer Tokenizer::load(const std::filesystem::path& tokenizer_json) {
  std::string json = read_file(tokenizer_json, bpe::kMostFileBytes);
  return bpe::naming_file(tokenizer_json, [&] {
    // The text is freed before the tables are built.
    const bpe::TokenizerFile file = bpe::parse_tokenizer_file(std::exchange(json, {}));
    return Tokenizer(std::make_unique<const bpe::Pipeline>(file));
  });
}

Tokenizer Tokenizer::load_folder(const std::filesystem::path& folder) {
  const std::filesystem::path whole = folder / "tokenizer.json";
  std::error_code ignored;
  // A broken link counts as the file, so that reading it reports the real cause.
  if (exists(symlink_status(whole, ignored)) || !exists(folder / "vocab.json", ignored)) return load(whole);
  const bpe::TokenizerFile file = bpe::read_qwen2_files(folder);
  return bpe::naming_file(folder, [&] { return Tokenizer(std::make_unique<const bpe::Pipeline>(file)); });
}

Tokenizer::Tokenizer(std::unique_ptr<const bpe::Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<Token> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  return pipeline_->encode(text, add_special_tokens);
}

std::string Tokenizer::decode(std::span<const Token> tokens, bool skip_special_tokens) const {
  Detokenizer detokenizer(*this, skip_special_tokens);
  std::string text;
  for (const Token token : tokens) text += detokenizer.push(token);
  text += detokenizer.finish();
  return text;
}

int Tokenizer::size() const { return pipeline_->size(); }
std::optional<Token> Tokenizer::find(std::string_view spelling) const { return pipeline_->find(spelling); }
bool Tokenizer::is_special(Token token) const { return pipeline_->is_special(token); }
std::string_view Tokenizer::bytes(Token token) const { return pipeline_->bytes(token); }

}  // namespace impasto
