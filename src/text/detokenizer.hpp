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

  /// Ends the text, and returns what was held back.
  std::string finish();

 private:
  const Tokenizer* tokenizer_;
  bool skip_special_tokens_;
};

}  // namespace impasto
