#include "text/bpe/pre_tokenizer.hpp"

#include <string>
#include <utility>

#include "text/bpe/byte_level.hpp"
#include "text/bpe/pattern.hpp"
#include "text/bpe/unicode.hpp"

namespace impasto::bpe {
namespace {

constexpr std::string_view kGpt2Words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// What becomes of a delimiter.
enum class Behavior : uint8_t { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behavior read_behavior(const Setting& setting) {
  const std::string name = setting.text();
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  setting.unsupported("Removed, Isolated, MergedWithPrevious, MergedWithNext and Contiguous");
}

bool stay_together(Behavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  switch (behavior) {
    case Behavior::merged_with_previous: return !left_is_delimiter && right_is_delimiter;
    case Behavior::merged_with_next: return left_is_delimiter && !right_is_delimiter;
    case Behavior::contiguous: return left_is_delimiter == right_is_delimiter;
    default: return false;
  }
}

/// The delimiters are the matches, or with `invert` the stretches between them.
Step split(Pattern pattern, Behavior behavior, bool invert = false) {
  return [pattern = std::move(pattern), behavior, invert](Piece piece, const OnPiece& on_piece) {
    size_t word_begin = 0;
    size_t word_end = 0;
    bool after_delimiter = false;
    const auto advance = [&](size_t end, bool is_delimiter) {
      if (!stay_together(behavior, after_delimiter, is_delimiter)) {
        pass_on(piece.slice(word_begin, word_end), on_piece);
        word_begin = is_delimiter && behavior == Behavior::removed ? end : word_end;
      }
      word_end = end;
      after_delimiter = is_delimiter;
    };
    pattern(piece.text, [&](size_t begin, size_t end) {
      if (begin > word_end) advance(begin, invert);
      advance(end, !invert);
    });
    if (word_end < piece.text.size()) advance(piece.text.size(), invert);
    pass_on(piece.slice(word_begin, word_end), on_piece);
  };
}

Step start_with(std::string mark, PrependScheme scheme) {
  return [mark = std::move(mark), scheme](Piece piece, const OnPiece& on_piece) {
    const bool wanted = scheme == PrependScheme::always || (scheme == PrependScheme::first && piece.starts_input);
    if (wanted && !piece.text.starts_with(mark)) {
      on_piece({mark + std::string(piece.text), piece.starts_input});
    } else {
      on_piece(piece);
    }
  };
}

Step byte_level(const Setting& step) {
  Step whole = [](Piece piece, const OnPiece& on_piece) {
    require_text_fits(piece.text.size());
    on_piece({to_byte_alphabet(piece.text), piece.starts_input});
  };
  if (step["use_regex"].flag_or(true)) whole = chain(split(regex_pattern(kGpt2Words), Behavior::isolated), whole);
  if (step["add_prefix_space"].flag_or(true)) whole = chain(start_with(" ", PrependScheme::always), whole);
  return whole;
}

Step metaspace(const Setting& step) {
  const std::string mark = step["replacement"].character();
  const Step mark_spaces = [mark, space = literal_pattern(" ")](Piece piece, const OnPiece& on_piece) {
    on_piece({replace_all(piece.text, space, mark), piece.starts_input});
  };
  Step whole = chain(mark_spaces, start_with(mark, read_prepend_scheme(step)));
  if (step["split"].flag_or(true)) whole = chain(whole, split(literal_pattern(mark), Behavior::merged_with_next));
  return whole;
}

Step whitespace_split() { return split(character_pattern(is_whitespace), Behavior::removed); }

Step read_step(const Setting& step) {
  const std::string type = step["type"].text();
  if (type == "ByteLevel") return byte_level(step);
  if (type == "Metaspace") return metaspace(step);
  if (type == "Split") {
    return split(read_pattern(step["pattern"]), read_behavior(step["behavior"]), step["invert"].flag_or(false));
  }
  if (type == "Digits") {
    const bool individual = step["individual_digits"].flag_or(false);
    return split(character_pattern(is_numeric), individual ? Behavior::isolated : Behavior::contiguous);
  }
  if (type == "Punctuation") {
    const Setting behavior = step["behavior"];
    return split(character_pattern(is_punctuation), behavior.is_null() ? Behavior::isolated : read_behavior(behavior));
  }
  if (type == "Whitespace") return chain(whitespace_split(), split(character_pattern(is_word), Behavior::contiguous));
  if (type == "WhitespaceSplit") return whitespace_split();
  step["type"].unsupported("ByteLevel, Metaspace, Split, Digits, Punctuation, Whitespace and WhitespaceSplit");
}

}  // namespace

Step read_pre_tokenizer(const Setting& setting) {
  Step whole = pass_on;
  for (const Setting& step : setting.steps("pretokenizers")) whole = chain(std::move(whole), read_step(step));
  return whole;
}

PrependScheme read_prepend_scheme(const Setting& metaspace) {
  // Older files have only this flag.
  if (!metaspace["add_prefix_space"].flag_or(true)) return PrependScheme::never;
  const std::string name = metaspace["prepend_scheme"].text_or("always");
  if (name == "always") return PrependScheme::always;
  if (name == "first") return PrependScheme::first;
  if (name == "never") return PrependScheme::never;
  metaspace["prepend_scheme"].unsupported("always, first and never");
}

}  // namespace impasto::bpe
