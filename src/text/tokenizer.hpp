#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "impasto/types.hpp"

namespace impasto {

namespace bpe {
class Pipeline;
}

/// The BPE pipeline of a Hugging Face tokenizer.json. It is immutable, so threads may share it.
class Tokenizer {
 public:
  /// Refuses a damaged file, and names any model or step that is not supported.
  static Tokenizer load(const std::filesystem::path& tokenizer_json);

  /// A checkpoint's tokenizer.json or, failing that, the vocab.json and merges.txt of a Qwen2-style tokenizer.
  static Tokenizer load_folder(const std::filesystem::path& folder);

  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  /// Added tokens spelled out in `text` are always recognized; `add_special_tokens` adds those that the file puts
  /// around every text, such as BOS. Refuses invalid UTF-8.
  std::vector<Token> encode(std::string_view text, bool add_special_tokens) const;

  /// Always valid UTF-8: bytes that form no character become U+FFFD.
  std::string decode(std::span<const Token> tokens, bool skip_special_tokens) const;

  /// The highest id plus one.
  int size() const;

  /// The token that the file spells this way.
  std::optional<Token> find(std::string_view spelling) const;

  bool is_special(Token token) const;

  /// What `token` decodes to in the middle of a text, which may be part of a character. Models pad their vocabulary,
  /// so an id that the file lacks is no error: it has no bytes.
  std::string_view bytes(Token token) const;

 private:
  friend class Detokenizer;

  explicit Tokenizer(std::unique_ptr<const bpe::Pipeline> pipeline);

  std::unique_ptr<const bpe::Pipeline> pipeline_;
};

}  // namespace impasto
