#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "models/towers/towers.hpp"

namespace impasto {

/// A placeholder to look for.
struct Marker {
  MediaKind kind;
  Placeholder placeholder;
  std::optional<Token> token;  ///< Absent for one that is plain text.
};

/// A prompt without its placeholders.
struct CutPrompt {
  std::vector<MediaKind> kinds;           ///< Of the placeholders, in order.
  std::vector<std::vector<Token>> parts;  ///< What stands before each, and then the rest.
};

CutPrompt cut_at_placeholders(std::span<const Token> prompt, std::span<const Marker> markers,
                              const Tokenizer& tokenizer);

/// Puts a prompt together with the tokens that it would have if all its text were tokenized at once.
class PromptWriter {
 public:
  explicit PromptWriter(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}

  void add_tokens(std::span<const Token> tokens);
  void add_text(std::string_view text);
  /// Returns the position of the first.
  int add_fillers(Token filler, int count);

  std::vector<Token> finish() && { return std::move(tokens_); }

 private:
  const Tokenizer* tokenizer_;
  std::vector<Token> tokens_;
  size_t settled_ = 0;  // no later text can merge with the tokens before this
};

}  // namespace impasto
