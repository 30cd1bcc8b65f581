#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/bpe/pattern.hpp"
#include "text/bpe/setting.hpp"

namespace impasto::bpe {

/// The file's decoder, restated token by token so that it can stream. Steps that would need the whole text are refused.
class Decoder {
 public:
  explicit Decoder(const Setting& setting);

  /// What a token stands for. A text's first token may lose its spaces.
  std::string bytes(std::string_view spelling, bool is_first) const;

  /// A broken character gives one U+FFFD for each of its bytes, not one in all.
  bool replaces_each_byte() const { return byte_spelling_ == ByteSpelling::hexadecimal; }

  /// The text loses up to `strip_count()` of this character at its start.
  std::string_view strip_character() const { return strip_character_; }
  int strip_count() const { return strip_count_; }

 private:
  /// Steps must come in this order.
  enum class Stage : uint8_t { spellings, bytes, fused, stripped };
  enum class ByteSpelling : uint8_t { none, alphabet, hexadecimal };

  struct Replacement {
    Pattern pattern;
    std::string content;
    std::string content_in_first;
  };

  Stage read_step(const Setting& step, Stage stage);

  std::vector<Replacement> replacements_;
  ByteSpelling byte_spelling_ = ByteSpelling::none;
  bool joins_with_spaces_;
  std::string strip_character_;
  int strip_count_ = 0;
};

}  // namespace impasto::bpe
