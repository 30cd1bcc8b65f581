#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "impasto/types.hpp"
#include "text/bpe/added_tokens.hpp"
#include "text/bpe/decoder.hpp"
#include "text/bpe/model.hpp"
#include "text/bpe/post_processor.hpp"
#include "text/bpe/tokenizer_file.hpp"

namespace impasto::bpe {

/// The stages of a tokenizer.json, put together.
class Pipeline {
 public:
  explicit Pipeline(const TokenizerFile& file);

  std::vector<Token> encode(std::string_view text, bool add_special_tokens) const;

  int size() const { return std::max(model_.vocabulary().size(), added_.size()); }
  std::optional<Token> find(std::string_view spelling) const;
  bool is_special(Token token) const { return in_range(token) && special_[token]; }

  /// What the decoder is given for `token`: empty for an id that the file lacks.
  std::string_view spelling(Token token) const;
  std::string_view bytes(Token token) const { return in_range(token) ? bytes_[token] : std::string_view(); }
  const Decoder& decoder() const { return decoder_; }

 private:
  bool in_range(Token token) const { return token >= 0 && token < size(); }
  void read_added_tokens(const std::vector<AddedToken>& tokens);

  Model model_;
  Step normalizer_;
  Step pre_tokenizer_;
  Decoder decoder_;
  Vocabulary added_;
  Frame frame_;
  AddedTokenFinder verbatim_tokens_;
  AddedTokenFinder normalized_tokens_;
  std::unordered_map<Token, std::string> normalized_spellings_;  ///< Of the added tokens that normalizing changes.
  std::vector<bool> special_;
  StringList bytes_;
};

}  // namespace impasto::bpe
