#include "text/bpe/vocabulary.hpp"

#include <algorithm>
#include <functional>
#include <vector>

#include "core/error.hpp"

namespace impasto::bpe {

Vocabulary::Vocabulary(const StringList& spellings, std::span<const Token> ids) : index_(ids.size()) {
  constexpr int kGap = -1;
  std::vector<int> entries(ids.empty() ? 0 : *std::ranges::max_element(ids) + 1, kGap);
  for (int i = 0; i < spellings.size(); ++i) {
    int& entry = entries[ids[i]];
    if (entry != kGap) {
      fail(ErrorKind::bad_checkpoint, "the tokens {} and {} share the id {}", quote(spellings[entry]),
           quote(spellings[i]), ids[i]);
    }
    entry = i;
  }
  for (const int entry : entries) {
    const std::string_view text = entry == kGap ? std::string_view() : spellings[entry];
    spellings_.push_back(text);
    if (entry == kGap) continue;
    const auto is_key = [&](Token token) { return spelling(token) == text; };
    if (index_.assign(std::hash<std::string_view>()(text), is_key, ids[entry]) != HashIndex::kAbsent) {
      fail(ErrorKind::bad_checkpoint, "the token {} is listed twice", quote(text));
    }
  }
}

std::optional<Token> Vocabulary::find(std::string_view spelling) const {
  const auto is_key = [&](Token token) { return spellings_[token] == spelling; };
  const Token token = index_.find(std::hash<std::string_view>()(spelling), is_key);
  return token == HashIndex::kAbsent ? std::nullopt : std::optional(token);
}

}  // namespace impasto::bpe
