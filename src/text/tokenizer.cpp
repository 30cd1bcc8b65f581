#include "text/tokenizer.hpp"

#include <utility>

#include "core/error.hpp"
#include "core/file.hpp"
#include "text/bpe/pipeline.hpp"
#include "text/detokenizer.hpp"

namespace impasto {

Tokenizer Tokenizer::load(const std::filesystem::path& tokenizer_json) {
  constexpr size_t kMostBytes = 256'000'000;
  std::string json = read_file(tokenizer_json, kMostBytes);
  try {
    // The text is freed before the tables are built.
    const bpe::TokenizerFile file = bpe::parse_tokenizer_file(std::exchange(json, {}));
    return Tokenizer(std::make_unique<const bpe::Pipeline>(file));
  } catch (const Error& error) {
    const bool is_sound = error.kind() == ErrorKind::unsupported;
    fail(is_sound ? ErrorKind::unsupported : ErrorKind::bad_checkpoint, "{}: {}; {}", quote(tokenizer_json.string()),
         error.what(), is_sound ? "choose another model" : "download or export the file again");
  }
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
