#include "engine/reply_template.hpp"

#include <algorithm>
#include <charconv>
#include <limits>
#include <optional>

#include "core/error.hpp"
#include "decode/task.hpp"

namespace impasto {
namespace {

struct Hole {
  size_t begin;
  size_t end;
  std::string_view size;
};

std::optional<Hole> find_hole(std::string_view text) {
  for (size_t begin = text.find("{{"); begin != std::string_view::npos; begin = text.find("{{", begin + 1)) {
    const size_t digits = text.find_first_not_of(' ', begin + 2);
    const size_t after_digits = text.find_first_not_of("0123456789", digits);
    const size_t close = text.find_first_not_of(' ', after_digits);
    if (close != std::string_view::npos && after_digits > digits && text.substr(close).starts_with("}}")) {
      return Hole{begin, close + 2, text.substr(digits, after_digits - digits)};
    }
  }
  return std::nullopt;
}

void append_exactly(std::vector<Token>& tokens, std::string_view text, const Tokenizer& tokenizer) {
  std::string spelled;
  for (const Token token : tokenizer.encode(text, false)) {
    tokens.push_back(token);
    spelled += tokenizer.bytes(token);
  }
  if (spelled != text) {
    fail(ErrorKind::invalid_argument, "this model's tokenizer turns the template's text {} into {}; write it that way",
         quote(text), quote(spelled));
  }
}

}  // namespace

std::vector<Token> encode_reply_template(std::string_view text, const Tokenizer& tokenizer, int most_tokens) {
  const auto refuse_length = [&] {
    fail(ErrorKind::invalid_argument,
         "the template is longer than the {} tokens that max_tokens and the context leave for it; shorten its holes or "
         "raise max_tokens",
         most_tokens);
  };
  std::vector<Token> tokens;
  while (const std::optional<Hole> hole = find_hole(text)) {
    // A word's token includes the space before it, and a model does not know how to go on from a lone space.
    const bool is_spaced = hole->begin > 0 && text[hole->begin - 1] == ' ';
    append_exactly(tokens, text.substr(0, hole->begin - (is_spaced ? 1 : 0)), tokenizer);
    int size = std::numeric_limits<int>::max();
    std::from_chars(hole->size.data(), hole->size.data() + hole->size.size(), size);
    if (size == 0) fail(ErrorKind::invalid_argument, "the template has a hole of 0 tokens; give it at least 1");
    if (size > most_tokens - std::ssize(tokens)) refuse_length();
    tokens.push_back(is_spaced ? kSpacedHole : kHole);
    tokens.insert(tokens.end(), size - 1, kHole);
    text.remove_prefix(hole->end);
  }
  if (tokens.empty()) {
    fail(ErrorKind::invalid_argument,
         "the template {} has no hole; write {{{{8}}}} where the model should put 8 tokens", quote(text));
  }
  append_exactly(tokens, text, tokenizer);
  if (std::ssize(tokens) > most_tokens) refuse_length();
  return tokens;
}

}  // namespace impasto
