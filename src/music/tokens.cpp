#include "music/tokens.hpp"

#include "core/error.hpp"
#include "engine/constraint_cache.hpp"
#include "impasto/music.hpp"
#include "music/codes.hpp"
#include "music/prompts.hpp"

namespace impasto::music {
namespace {

std::optional<Token> find_token(const LoadedModel& model, std::string_view spelling) {
  const std::optional<Token> token = model.text ? model.text->tokenizer().find(spelling) : std::nullopt;
  return token < model.info.vocabulary ? token : std::nullopt;
}

Token require_token(const LoadedModel& model, std::string_view spelling) {
  if (const std::optional<Token> token = find_token(model, spelling)) return *token;
  fail(ErrorKind::invalid_argument, "this model is no music planner, since it lacks the token {}; load one such as {}",
       spelling, kDefaultPlanner);
}

CodeTokens find_code_tokens(const LoadedModel& model) {
  const Token first = require_token(model, code_token_text(0));
  int count = 1;
  while (find_token(model, code_token_text(count)) == first + count) ++count;
  if (count < kCodebookSize) {
    fail(ErrorKind::bad_checkpoint,
         "the planner's {} codes must have consecutive ids, but {} is absent or out of place; check that "
         "tokenizer.json belongs to this model",
         kCodebookSize, code_token_text(count));
  }
  return {{first, first + kCodebookSize}, {first, first + count}, require_token(model, kTurnEnd)};
}

}  // namespace

Tokens::Tokens(const LoadedModel& model) : model_(&model), codes_(find_code_tokens(model)), stops_{codes_.turn_end} {
  const std::vector<Token> newline = encode("\n");
  if (newline.size() != 1) fail(ErrorKind::unsupported, "the planner's tokenizer must spell a line break as one token");
  newline_ = newline.front();
  if (const std::optional<Token> padding = find_token(model, "<|endoftext|>")) stops_.push_back(*padding);
}

std::vector<Token> Tokens::encode_greedily(std::string_view text) const {
  std::vector<Token> tokens;
  while (!text.empty()) {
    size_t size = text.size();
    while (size > 1 && encode(text.substr(0, size)).size() != 1) --size;
    for (const Token token : encode(text.substr(0, size))) tokens.push_back(token);
    text.remove_prefix(size);
  }
  return tokens;
}

std::shared_ptr<const grammar::Vocabulary> Tokens::prose() const {
  std::call_once(prose_built_, [&] {
    std::vector<Token> banned = stops_;
    for (Token code = codes_.all.first; code < codes_.all.end; ++code) banned.push_back(code);
    for (const std::string_view spelling : {std::string_view("`"), kThink, kThinkEnd}) {
      if (const std::vector<Token> lone = encode(spelling); lone.size() == 1) banned.push_back(lone.front());
    }
    prose_ = make_vocabulary(tokenizer(), size(), banned);
  });
  return prose_;
}

}  // namespace impasto::music
