#include "music/codes.hpp"

#include <algorithm>
#include <optional>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/utf8.hpp"
#include "impasto/music.hpp"
#include "music/strings.hpp"

namespace impasto::music {
namespace {

constexpr std::string_view kCodeSuffix = "|>";

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

void skip_spaces(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

std::optional<int> take_number(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return to_integer(digits);
}

std::optional<int> take_token(std::string_view& text) {
  if (!skip(text, kCodePrefix)) return std::nullopt;
  const std::optional<int> code = take_number(text);
  return skip(text, kCodeSuffix) ? code : std::nullopt;
}

}  // namespace

std::string code_token_text(int code) { return fmt::format("{}{}{}", kCodePrefix, code, kCodeSuffix); }

std::string to_token_text(std::span<const int> codes) {
  std::string text;
  for (const int code : codes) text += code_token_text(code);
  return text;
}

std::vector<int> find_codes(std::string_view text) {
  std::vector<int> codes;
  for (size_t at = text.find(kCodePrefix); at != std::string_view::npos; at = text.find(kCodePrefix)) {
    text.remove_prefix(at);
    if (const std::optional<int> code = take_token(text); code && *code < kCodebookSize) codes.push_back(*code);
  }
  return codes;
}

std::vector<int> read_codes(std::string_view text) {
  constexpr size_t kShownBytes = 24;
  text = without_bom(text);
  std::vector<int> codes;
  for (skip_spaces(text); !text.empty(); skip_spaces(text)) {
    const std::string_view start = text.substr(0, kShownBytes);
    const std::optional<int> code = text.starts_with('<') ? take_token(text) : take_number(text);
    if (!code) {
      fail(ErrorKind::invalid_argument,
           "audio_codes is malformed at code {}, {}; give tokens such as <|audio_code_7|>, or numbers with commas "
           "between them",
           codes.size() + 1, quote(start));
    }
    if (*code >= kCodebookSize) {
      fail(ErrorKind::invalid_argument, "audio_codes has {} as code {}, but codes run from 0 to {}", *code,
           codes.size() + 1, kCodebookSize - 1);
    }
    codes.push_back(*code);
    skip_spaces(text);
    skip(text, ",");
  }
  if (codes.empty()) fail(ErrorKind::invalid_argument, "audio_codes is empty; give at least one code");
  return codes;
}

}  // namespace impasto::music
