#include "text/bpe/model.hpp"

#include <algorithm>
#include <functional>

#include "core/error.hpp"
#include "core/utf8.hpp"

namespace impasto::bpe {
namespace {

constexpr int kNone = HashIndex::kAbsent;
constexpr char32_t kShortCharacters = 0x800;

uint64_t hash_pair(Token left, Token right) {
  const uint64_t mixed = (static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right)) * 0x9E3779B97F4A7C15;
  return mixed ^ mixed >> 32;
}

void require_plain_bpe(const Setting& model) {
  // Early files leave the type out.
  if (model["type"].text_or("BPE") != "BPE") model["type"].unsupported("BPE");
  if (model["dropout"].number_or(0) != 0) model["dropout"].unsupported("BPE without dropout");
  for (const std::string_view affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].text_or("").empty()) model[affix].unsupported("BPE without word markers");
  }
  model["merges"].items();
}

Vocabulary read_vocabulary(const TokenizerFile& file) {
  const Setting model = file.settings()["model"];
  require_plain_bpe(model);
  if (file.ids.empty()) model["vocab"].expected("an object with at least one token and its id");
  return {file.spellings, file.ids};
}

}  // namespace

Model::Model(const TokenizerFile& file) : vocabulary_(read_vocabulary(file)) {
  const Setting model = file.settings()["model"];
  fuse_unknown_ = model["fuse_unk"].flag_or(false);
  ignore_merges_ = model["ignore_merges"].flag_or(false);
  if (!model["unk_token"].is_null()) unknown_ = model["unk_token"].text();
  if (model["byte_fallback"].flag_or(false)) {
    for (int byte = 0; byte < 256; ++byte) byte_tokens_[byte] = vocabulary_.find(fmt::format("<0x{:02X}>", byte));
  }
  for (char32_t code_point = 0; code_point < kShortCharacters; ++code_point) {
    std::string character;
    append_utf8(character, code_point);
    short_characters_.push_back(vocabulary_.find(character));
  }
  read_merges(file.merge_halves);
}

void Model::read_merges(const StringList& halves) {
  const int count = halves.size() / 2;
  merges_.reserve(count);
  for (int rank = 0; rank < count; ++rank) {
    const auto token_of = [&](std::string_view spelling) {
      if (const auto token = vocabulary_.find(spelling)) return *token;
      fail(ErrorKind::bad_checkpoint, "model.merges[{}] needs the token {}, which model.vocab lacks", rank,
           quote(spelling));
    };
    merges_.push_back(
        {token_of(halves[2 * rank]), token_of(halves[2 * rank + 1]), token_of(halves.joined(2 * rank, 2))});
  }
  ranks_ = HashIndex(count);
  for (int rank = 0; rank < count; ++rank) {
    const Merge& rule = merges_[rank];
    const auto is_key = [&](int other) {
      return merges_[other].left == rule.left && merges_[other].right == rule.right;
    };
    ranks_.assign(hash_pair(rule.left, rule.right), is_key, rank);
  }
}

int Model::rank_of(Token left, Token right) const {
  const auto is_key = [&](int rank) { return merges_[rank].left == left && merges_[rank].right == right; };
  return ranks_.find(hash_pair(left, right), is_key);
}

void Model::encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const {
  if (const auto whole = ignore_merges_ ? vocabulary_.find(word) : std::nullopt) {
    tokens.push_back(*whole);
    return;
  }
  const size_t first = tokens.size();
  spell_out(word, tokens);
  const auto count = static_cast<int>(tokens.size() - first);
  if (count < 2) return;

  auto& symbols = scratch.symbols_;
  symbols.resize(count);
  for (int i = 0; i < count; ++i) symbols[i] = {tokens[first + i], i - 1, i + 1, kNone};
  symbols.front().previous = symbols.back().next = kNone;
  merge(scratch);
  tokens.resize(first);
  for (int i = 0; i != kNone; i = symbols[i].next) tokens.push_back(symbols[i].token);
}

void Model::spell_out(std::string_view word, std::vector<Token>& tokens) const {
  // As in `tokenizers`, an unknown token waits for the next character that is not spelled in bytes.
  bool unknown_waits = false;
  while (!word.empty()) {
    const Utf8Char next = decode_utf8(word);
    const std::string_view character = word.substr(0, next.size);
    word.remove_prefix(next.size);
    const std::optional<Token> token =
        next.code_point < kShortCharacters ? short_characters_[next.code_point] : vocabulary_.find(character);
    if (!token && spell_in_bytes(character, tokens)) continue;
    if (unknown_waits && (token || !fuse_unknown_)) tokens.push_back(unknown_token());
    if (token) tokens.push_back(*token);
    unknown_waits = !token && unknown_;
  }
  if (unknown_waits) tokens.push_back(unknown_token());
}

bool Model::spell_in_bytes(std::string_view character, std::vector<Token>& tokens) const {
  if (!std::ranges::all_of(character, [&](uint8_t byte) { return byte_tokens_[byte].has_value(); })) return false;
  for (const uint8_t byte : character) tokens.push_back(*byte_tokens_[byte]);
  return true;
}

// Not checked on loading: byte-level files may name an unknown token that they neither have nor need.
Token Model::unknown_token() const {
  if (const auto token = vocabulary_.find(*unknown_)) return *token;
  fail(ErrorKind::bad_checkpoint,
       "the text needs the unknown token {}, which tokenizer.json's model.vocab lacks; correct model.unk_token",
       quote(*unknown_));
}

void Model::merge(Scratch& scratch) const {
  auto& symbols = scratch.symbols_;
  auto& queue = scratch.queue_;
  const auto offer = [&](int index) {
    auto& symbol = symbols[index];
    symbol.rank = symbol.next == kNone ? kNone : rank_of(symbol.token, symbols[symbol.next].token);
    if (symbol.rank == kNone) return;
    queue.push_back(static_cast<uint64_t>(symbol.rank) << 32 | static_cast<uint32_t>(index));
    std::ranges::push_heap(queue, std::greater());
  };
  for (int i = 0; i < static_cast<int>(symbols.size()); ++i) offer(i);

  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater());
    const auto rank = static_cast<int>(queue.back() >> 32);
    const auto index = static_cast<int>(queue.back() & 0xFFFFFFFF);
    queue.pop_back();
    auto& left = symbols[index];
    if (left.rank != rank) continue;  // One of the two has merged since.

    auto& right = symbols[left.next];
    right.rank = kNone;
    left.token = merges_[rank].merged;
    left.next = right.next;
    if (left.next != kNone) symbols[left.next].previous = index;
    if (left.previous != kNone) offer(left.previous);
    offer(index);
  }
}

}  // namespace impasto::bpe
