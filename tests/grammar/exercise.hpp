#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "core/utf8.hpp"
#include "grammar/matcher.hpp"
#include "grammar/random_walk.hpp"
#include "impasto/error.hpp"

namespace impasto::grammar {

enum class Language : uint8_t { json_schema, regex, gbnf };

inline Grammar compile(Language language, std::string_view source) {
  if (language == Language::json_schema) return Grammar::json_schema(source);
  return language == Language::regex ? Grammar::regex(source) : Grammar::gbnf(source);
}

/// Every byte, then tokens for each slice: words, tokens that cross JSON's boundaries, and parts of characters.
inline const std::shared_ptr<const Vocabulary>& sample_vocabulary() {
  static const auto kVocabulary = [] {
    std::vector<std::string> spellings;
    spellings.reserve(256);
    for (int byte = 0; byte < 256; ++byte) spellings.emplace_back(1, static_cast<char>(byte));
    spellings.insert(spellings.end(), {"",     "a",    "ab",  "abc",   "abcdefgh", "name",     "Name",
                                       " a",   " Abc", "é",   "éé",    " é",       "日本語",   "😀",
                                       "a.b",  "12",   "-1",  "{\"",   "\":",      "\": \"",   "\",",
                                       "\"}",  "a\"",  "\\n", "\\u",   "  ",       "\n\n",     "true",
                                       "null", "],",   "((",  "a\xC3", "\xA9z",    "\xE6\x97", std::string(40, 'a')});
    return std::make_shared<const Vocabulary>(std::vector<std::string_view>(spellings.begin(), spellings.end()));
  }();
  return kVocabulary;
}

inline void require(bool holds, std::string_view promise, std::string_view text) {
  if (!holds) throw std::logic_error(std::string(promise) + ", at: " + std::string(text));
}

/// Throws std::logic_error unless the mask, the forced bytes and the closing after `prefix` agree with stepping.
inline void check_state(Matcher& matcher, std::string_view prefix) {
  const Vocabulary& vocabulary = *sample_vocabulary();
  const State state = matcher.step_bytes(matcher.start(), prefix);
  std::vector<uint32_t> mask(vocabulary.mask_words(), ~0U);
  matcher.fill_mask(state, mask);
  for (Token token = 0; token < 32 * vocabulary.mask_words(); ++token) {
    const bool allowed = (mask[token / 32] >> token % 32 & 1) != 0;
    require(allowed == (matcher.step(state, token) != kDead), "the mask holds the tokens that step", prefix);
  }
  const std::string bytes = matcher.closing_bytes(state).value();
  require(std::ssize(bytes) == matcher.closing_bound(state), "the bound is the closing's length", prefix);
  require(bytes.starts_with(matcher.forced_bytes(state)), "the closing starts with the forced bytes", prefix);
  State end = state;
  const std::vector<Token> closing = matcher.closing(state).value();
  for (const Token token : closing) end = matcher.step(end, token);
  require(matcher.is_accepting(end), "the closing ends in a match", prefix);
}

/// Compiles `source` and checks the matcher's promises along random matches. Returns false if it was refused.
inline bool exercise(Language language, std::string_view source, uint32_t walks) {
  constexpr int kLongestWalk = 2000;
  try {
    Matcher matcher(compile(language, source), sample_vocabulary());
    for (uint32_t seed = 0; seed < walks; ++seed) {
      const std::string prefix = random_prefix(matcher, seed + static_cast<uint32_t>(source.size()));
      const State state = matcher.step_bytes(matcher.start(), prefix);
      if (matcher.closing_bound(state) > kLongestWalk) continue;
      check_state(matcher, prefix);
      const std::string text = prefix + *matcher.closing_bytes(state);
      for (std::string_view rest = text; !rest.empty(); rest.remove_prefix(decode_utf8(rest).size)) {
        require(decode_utf8(rest).status == Utf8Status::valid, "a match is UTF-8", text);
      }
    }
    return true;
  } catch (const Error& error) {
    const std::string_view message = error.what();
    require(error.kind() != ErrorKind::internal && message.find('\n') == std::string_view::npos,
            "a refusal is one line about the input", message);
    return false;
  }
}

}  // namespace impasto::grammar
