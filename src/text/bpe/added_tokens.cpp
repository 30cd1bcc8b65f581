#include "text/bpe/added_tokens.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/utf8.hpp"
#include "text/bpe/unicode.hpp"

namespace impasto::bpe {
namespace {

constexpr int kNone = -1;

std::string_view content_of(const AddedToken& token) { return token.content; }

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word(last_character(before))) ||
         (!after.empty() && is_word(decode_utf8(after).code_point));
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  // Of tokens that normalize alike, the one with the lowest id is found.
  std::ranges::sort(tokens_, {}, [](const AddedToken& token) { return std::pair(content_of(token), token.id); });
  tokens_.erase(std::ranges::unique(tokens_, {}, content_of).begin(), tokens_.end());
  for (const AddedToken& token : tokens_) {
    first_bytes_.set(static_cast<uint8_t>(token.content.front()));
    prefixes_.push_back(longest_prefix_from(static_cast<int>(prefixes_.size()) - 1, token.content));
  }
}

// Every token that a text starts with is also a prefix of the last token that sorts no later than the text.
const AddedToken* AddedTokenFinder::longest_prefix_of(std::string_view text) const {
  if (!first_bytes_[static_cast<uint8_t>(text.front())]) return nullptr;
  const auto later = std::ranges::upper_bound(tokens_, text, {}, content_of);
  const int index = longest_prefix_from(static_cast<int>(later - tokens_.begin()) - 1, text);
  return index == kNone ? nullptr : &tokens_[index];
}

int AddedTokenFinder::longest_prefix_from(int index, std::string_view text) const {
  while (index != kNone && !text.starts_with(tokens_[index].content)) index = prefixes_[index];
  return index;
}

void AddedTokenFinder::split(Piece piece, const std::function<void(Token)>& on_token, const OnPiece& on_piece) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  size_t whitespace_end = 0;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token = longest_prefix_of(text.substr(at));
    const size_t begin = at;
    at += token ? token->content.size() : 1;
    if (!token || (token->single_word && touches_word(text.substr(0, begin), text.substr(at)))) continue;

    // The search goes on inside the whitespace that a token swallows, so `done` can be ahead of it.
    Piece before = piece.slice(done, std::max(done, begin));
    if (token->lstrip) before.text = without_trailing_whitespace(before.text);
    pass_on(before, on_piece);
    if (token->rstrip && at > whitespace_end) {
      whitespace_end = text.size() - without_leading_whitespace(text.substr(at)).size();
    }
    const size_t end = token->rstrip ? whitespace_end : at;
    if (!token->lstrip || end > done) on_token(token->id);
    done = end;
  }
  pass_on(piece.slice(done, text.size()), on_piece);
}

}  // namespace impasto::bpe
