#pragma once

#include <string>

#include "impasto/types.hpp"
#include "text/tokenizer.hpp"

namespace impasto {

/// Turns tokens into text as they come. Each piece is valid UTF-8, and the pieces join to Tokenizer::decode's result.
/// A copy continues independently. The tokenizer must outlive it.
class Detokenizer {
 public:
  Detokenizer(const Tokenizer& tokenizer, bool skip_special_tokens);

  /// The text that `token` settles: empty while a character is incomplete.
  std::string push(Token token);

  /// Returns what was held back, as U+FFFD: no more bytes will complete it.
  std::string finish();

 private:
  std::string release(bool at_end);

  const bpe::Pipeline* pipeline_;
  bool skip_special_tokens_;
  bool started_ = false;
  int left_to_strip_;
  std::string held_;  ///< The start of a character.
};

}  // namespace impasto
