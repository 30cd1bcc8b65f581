#include "text/bpe/pipeline.hpp"

#include <utility>

#include "core/error.hpp"
#include "core/utf8.hpp"
#include "text/bpe/normalizer.hpp"
#include "text/bpe/pattern.hpp"
#include "text/bpe/pre_tokenizer.hpp"

namespace impasto::bpe {
namespace {

/// `tokenizers` numbers added tokens itself, whatever the file says. Where the two disagree there is no telling which
/// ids the model learned.
Vocabulary index_added_tokens(const TokenizerFile& file, const Vocabulary& learned) {
  if (const Setting list = file.settings()["added_tokens"]; !list.is_null()) list.items();
  StringList spellings;
  std::vector<Token> ids;
  Token next = learned.size();
  for (const AddedToken& token : file.added_tokens) {
    const std::optional<Token> known = learned.find(token.content);
    const Token id = known ? *known : next++;
    if (token.id != id) {
      fail(ErrorKind::bad_checkpoint, "the added token {} has the id {}, but {} makes it {}", quote(token.content),
           token.id, known ? "model.vocab" : "its place in the list", id);
    }
    spellings.push_back(token.content);
    ids.push_back(id);
  }
  return {spellings, ids};
}

}  // namespace

Pipeline::Pipeline(const TokenizerFile& file)
    : model_(file),
      normalizer_(read_normalizer(file.settings()["normalizer"])),
      pre_tokenizer_(read_pre_tokenizer(file.settings()["pre_tokenizer"])),
      decoder_(file.settings()["decoder"]),
      added_(index_added_tokens(file, model_.vocabulary())),
      frame_(read_post_processor(file.settings()["post_processor"], size())),
      special_(size()) {
  read_added_tokens(file.added_tokens);
  size_t total_bytes = 0;
  for (Token token = 0; token < size(); ++token) {
    const std::string_view text = spelling(token);
    bytes_.push_back(text.empty() ? std::string() : decoder_.bytes(text, false));
    total_bytes += bytes_[token].size();
    require_text_fits(total_bytes);
  }
}

void Pipeline::read_added_tokens(const std::vector<AddedToken>& tokens) {
  std::vector<AddedToken> verbatim;
  std::vector<AddedToken> normalized;
  for (const AddedToken& token : tokens) {
    special_[token.id] = token.special;
    if (!token.normalized) {
      verbatim.push_back(token);
      continue;
    }
    normalizer_({token.content}, [&](Piece piece) {
      normalized.emplace_back(token).content = piece.text;
      if (piece.text != token.content) normalized_spellings_.emplace(token.id, piece.text);
    });
  }
  verbatim_tokens_ = AddedTokenFinder(std::move(verbatim));
  normalized_tokens_ = AddedTokenFinder(std::move(normalized));
}

std::vector<Token> Pipeline::encode(std::string_view text, bool add_special_tokens) const {
  require_text_fits(text.size());
  require_utf8(text, "the text");
  std::vector<Token> tokens;
  if (add_special_tokens) tokens = frame_.before;

  Model::Scratch scratch;
  const std::function<void(Token)> on_token = [&](Token token) { tokens.push_back(token); };
  const OnPiece on_word = [&](Piece word) { model_.encode(word.text, scratch, tokens); };
  const OnPiece on_plain = [&](Piece piece) { pre_tokenizer_(piece, on_word); };
  const OnPiece on_normalized = [&](Piece piece) { normalized_tokens_.split(piece, on_token, on_plain); };
  const OnPiece on_verbatim = [&](Piece piece) { normalizer_(piece, on_normalized); };
  verbatim_tokens_.split({text, true}, on_token, on_verbatim);

  if (add_special_tokens) tokens.insert(tokens.end(), frame_.after.begin(), frame_.after.end());
  return tokens;
}

std::optional<Token> Pipeline::find(std::string_view spelling) const {
  const std::optional<Token> token = model_.vocabulary().find(spelling);
  return token ? token : added_.find(spelling);
}

std::string_view Pipeline::spelling(Token token) const {
  if (!in_range(token)) return {};
  if (const auto changed = normalized_spellings_.find(token); changed != normalized_spellings_.end()) {
    return changed->second;
  }
  const Vocabulary& learned = model_.vocabulary();
  return token < learned.size() ? learned.spelling(token) : added_.spelling(token);
}

}  // namespace impasto::bpe
