#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.hpp"
#include "impasto/types.hpp"
#include "text/bpe/setting.hpp"
#include "text/bpe/tables.hpp"

namespace impasto::bpe {

inline constexpr size_t kMostFileBytes = 256'000'000;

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

AddedToken read_added_token(const Setting& setting);
TokenizerFile parse_tokenizer_file(std::string_view json);

/// These fill a file's empty lists from a vocab.json and a merges.txt.
void parse_vocabulary(std::string_view json, TokenizerFile& file);
void parse_merges(std::string_view lines, TokenizerFile& file);

/// Calls `read`, and gives its error the file's name and a remedy.
template <typename Read>
auto naming_file(const std::filesystem::path& path, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    const bool is_sound = error.kind() == ErrorKind::unsupported;
    fail(is_sound ? ErrorKind::unsupported : ErrorKind::bad_checkpoint, "{}: {}; {}", quote(path.string()),
         error.what(), is_sound ? "choose another model" : "download or export the file again");
  }
}

}  // namespace impasto::bpe
