#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Text here is valid UTF-8. The character classes are those of Rust, in which `tokenizers` is written.

namespace impasto::bpe {

bool is_whitespace(char32_t c);
bool is_numeric(char32_t c);
/// Unicode's punctuation, and all of ASCII's symbols.
bool is_punctuation(char32_t c);
/// What \w matches.
bool is_word(char32_t c);

/// `text` must not be empty.
char32_t last_character(std::string_view text);

std::string_view without_leading_whitespace(std::string_view text);
std::string_view without_trailing_whitespace(std::string_view text);

/// Character by character, so a final sigma gets no form of its own.
std::string to_lowercase(std::string_view text);

struct NormalForm {
  bool compatibility;
  bool composed;
};

std::string to_normal_form(std::string_view text, NormalForm form);

}  // namespace impasto::bpe
