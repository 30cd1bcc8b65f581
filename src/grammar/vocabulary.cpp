#include "grammar/vocabulary.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "core/utf8.hpp"

namespace impasto::grammar {
namespace {

constexpr size_t kMostTokens = 1 << 23;
constexpr size_t kMostTokenBytes = 2048;  // a trie is walked by recursion
constexpr int kLongestSliced = 32;

/// The classes that patterns and formats tend to repeat, narrowest first. None holds a character that JSON escapes.
std::vector<CharSet> slice_alphabets() {
  const CharSet lower = {{'a', 'z'}};
  const CharSet letters = {{'a', 'z'}, {'A', 'Z'}};
  const CharSet space = {{' ', ' '}};
  // Left out so that `.` and `\S` admit whole slices.
  const CharSet wide_spaces = {{0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F},
                               {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
  const CharSet wide = CharSet{{0xA1, kLastChar}} - wide_spaces;
  const CharSet printable = CharSet{{' ', '~'}} - CharSet{{'"', '"'}, {'\\', '\\'}};
  return {lower, letters, letters | space, letters | wide, letters | wide | space, printable | wide};
}

struct Placement {
  size_t slice;
  int length;  ///< In characters.
};

Placement place(std::string_view spelling, std::span<const Vocabulary::Slice> slices) {
  const size_t rest = slices.size() - 1;
  for (size_t slice = 0; slice < rest; ++slice) {
    std::string_view left = spelling;
    int length = 0;
    for (; !left.empty() && length < kLongestSliced; ++length) {
      const Utf8Char c = decode_utf8(left);
      if (c.status != Utf8Status::valid || !slices[slice].alphabet.contains(c.code_point)) break;
      left.remove_prefix(c.size);
    }
    if (left.empty()) return {slice, length};
  }
  return {rest, 0};
}

void allow(std::vector<uint32_t>& mask, Token token) { mask[token / 32] |= 1U << token % 32; }

/// Calls `visit` with each token of `trie` that `text` starts with, and its length.
template <typename Visit>
void for_each_prefix(std::span<const Vocabulary::TrieNode> trie, std::string_view text, const Visit& visit) {
  const auto byte_of = [](const Vocabulary::TrieNode& node) { return static_cast<uint8_t>(node.byte); };
  const Vocabulary::TrieNode* node = trie.data();
  for (size_t i = 0; i < text.size(); ++i) {
    const auto children = trie.subspan(node->first_child, node->children);
    const auto byte = static_cast<uint8_t>(text[i]);
    const auto past = std::ranges::upper_bound(children, byte, {}, byte_of);
    if (past == children.begin() || past[-1].byte != byte) return;
    node = &past[-1];
    if (node->token >= 0) visit(node->token, i + 1);
  }
}

}  // namespace

Vocabulary::Vocabulary(std::span<const std::string_view> tokens) {
  if (tokens.size() > kMostTokens) {
    fail(ErrorKind::unsupported, "constraints take a vocabulary of up to {} tokens, not {}", kMostTokens,
         tokens.size());
  }
  offsets_.push_back(0);
  for (const std::string_view token : tokens) {
    if (token.size() > kMostTokenBytes) {
      fail(ErrorKind::unsupported, "constraints take tokens of up to {} bytes, but token {} has {}", kMostTokenBytes,
           size(), token.size());
    }
    offsets_.push_back(spellings_.append(token).size());
  }

  const std::vector<uint32_t> none(mask_words());
  for (CharSet& alphabet : slice_alphabets()) slices_.push_back({.alphabet = std::move(alphabet), .mask = none});
  slices_.push_back({.mask = none});
  by_length_.assign(kLongestSliced + 1, none);
  std::vector<std::vector<Token>> members(slices_.size());
  for (Token token = 0; token < size(); ++token) {
    if (tokens[token].empty()) continue;
    const auto [slice, length] = place(tokens[token], slices_);
    members[slice].push_back(token);
    slices_[slice].longest = std::max(slices_[slice].longest, length);
    allow(slices_[slice].mask, token);
    if (length > 0) allow(by_length_[length], token);
  }
  for (int length = 1; length <= kLongestSliced; ++length) {
    for (int i = 0; i < mask_words(); ++i) by_length_[length][i] |= by_length_[length - 1][i];
  }
  for (size_t i = 0; i < slices_.size(); ++i) {
    std::ranges::sort(members[i], {}, [&](Token token) { return std::pair(tokens[token], token); });
    slices_[i].trie.emplace_back();
    grow_trie(slices_[i].trie, 0, members[i], 0);
  }
}

// `sorted` share their first `depth` bytes and have more. Of tokens with one spelling, the highest id comes last and
// has the children, so spell() prefers a character's own token to its byte fallback.
void Vocabulary::grow_trie(std::vector<TrieNode>& trie, size_t node, std::span<const Token> sorted,
                           size_t depth) const {
  const size_t first_child = trie.size();
  std::vector<std::pair<size_t, std::span<const Token>>> subtrees;
  for (size_t i = 0; i < sorted.size();) {
    const char c = bytes(sorted[i])[depth];
    const auto in_group = [&] { return i < sorted.size() && bytes(sorted[i])[depth] == c; };
    const auto ends_here = [&] { return in_group() && bytes(sorted[i]).size() == depth + 1; };
    if (!ends_here()) trie.push_back({.byte = static_cast<uint8_t>(c)});
    while (ends_here()) trie.push_back({.byte = static_cast<uint8_t>(c), .token = sorted[i++]});
    const size_t longer = i;
    while (in_group()) ++i;
    if (i > longer) subtrees.emplace_back(trie.size() - 1, sorted.subspan(longer, i - longer));
  }
  trie[node].first_child = static_cast<uint32_t>(first_child);
  trie[node].children = static_cast<uint32_t>(trie.size() - first_child);
  for (const auto& [child, tokens] : subtrees) grow_trie(trie, child, tokens, depth + 1);
}

std::string_view Vocabulary::bytes(Token token) const {
  if (token < 0 || token >= size()) return {};
  return {spellings_.data() + offsets_[token], offsets_[token + 1] - offsets_[token]};
}

std::optional<std::vector<Token>> Vocabulary::spell(std::string_view text) const {
  struct Way {
    size_t tokens;
    size_t first_length = 0;
    Token first = -1;
  };
  const size_t impossible = text.size() + 1;
  std::vector<Way> best(text.size() + 1, {impossible});  // to spell each suffix
  best.back().tokens = 0;
  for (size_t i = text.size(); i-- > 0;) {
    for (const Slice& slice : slices_) {
      for_each_prefix(slice.trie, text.substr(i), [&](Token token, size_t length) {
        const size_t tokens = best[i + length].tokens + 1;
        if (tokens < best[i].tokens || (tokens == best[i].tokens && length > best[i].first_length)) {
          best[i] = {tokens, length, token};
        }
      });
    }
  }
  if (best.front().tokens >= impossible) return std::nullopt;
  std::vector<Token> tokens;
  for (size_t i = 0; i < text.size(); i += best[i].first_length) tokens.push_back(best[i].first);
  return tokens;
}

}  // namespace impasto::grammar
