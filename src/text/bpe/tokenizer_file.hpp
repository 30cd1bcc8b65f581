#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "impasto/types.hpp"
#include "text/bpe/setting.hpp"
#include "text/bpe/tables.hpp"

namespace impasto::bpe {

struct AddedToken {
  std::string content;
  Token id = 0;
  bool special = false;
  bool normalized = false;   ///< Sought in the normalized text instead of the original.
  bool single_word = false;  ///< Not recognized next to a letter or digit.
  bool lstrip = false;       ///< Swallows the whitespace before it.
  bool rstrip = false;       ///< Swallows the whitespace after it.
};

/// The contents of a tokenizer.json. As JSON values its three long lists would take ten times the memory.
struct TokenizerFile {
  StringList spellings;
  std::vector<Token> ids;   ///< Of `spellings`.
  StringList merge_halves;  ///< Left, right, left, right, ... from the first merge to the last.
  std::vector<AddedToken> added_tokens;
  std::shared_ptr<const Json> rest;  ///< The document with those lists left empty.

  Setting settings() const { return {*rest, ""}; }
};

TokenizerFile parse_tokenizer_file(std::string_view json);

}  // namespace impasto::bpe
