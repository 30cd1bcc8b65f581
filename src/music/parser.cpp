// Reads what a planner wrote. It is forgiving, since with constraints off that can be anything.

#include <algorithm>
#include <optional>

#include <nlohmann/json.hpp>

#include "core/utf8.hpp"
#include "music/codes.hpp"
#include "music/fields.hpp"
#include "music/prompts.hpp"
#include "music/strings.hpp"
#include "text/bpe/unicode.hpp"

namespace impasto::music {
namespace {

constexpr size_t kAbsent = std::string_view::npos;

std::optional<std::string_view> between(std::string_view text, std::string_view open, std::string_view close) {
  const size_t begin = text.find(open);
  const size_t end = text.find(close, begin);
  if (end == kAbsent) return std::nullopt;
  return text.substr(begin + open.size(), end - begin - open.size());
}

std::string_view reasoning_of(std::string_view text) {
  if (const auto inside = between(text, kThink, kThinkEnd)) return *inside;
  return between(text, "<reasoning>", "</reasoning>").value_or(text.substr(0, text.find(kCodePrefix)));
}

/// A value that is one YAML string in quotes loses them.
std::string unquoted(const std::string& value) {
  if (value.size() < 2 || value.front() != value.back()) return value;
  if (value.front() == '"') {
    const nlohmann::json text = nlohmann::json::parse(value, nullptr, false);
    return text.is_string() ? on_one_line(text.get<std::string>()) : value;
  }
  if (value.front() != '\'') return value;
  std::string text;
  for (size_t at = 1; at + 1 < value.size(); ++at) {
    if (value[at] == '\'') {
      ++at;
      if (value[at] != '\'' || at + 1 == value.size()) return value;
    }
    text += value[at];
  }
  return std::string(trimmed(text));
}

std::string* find_value(Metadata& metadata, std::string_view key) {
  const std::string name = bpe::to_lowercase(trimmed(key));
  const auto* field = std::ranges::find(kFields, name, &Field::name);
  return field == kFields.end() ? nullptr : &(metadata.*field->member);
}

Metadata read_metadata(std::string_view text) {
  Metadata metadata;
  std::string* value = nullptr;
  for (const std::string_view line : lines_of(text)) {
    std::string_view words = trimmed(line);
    if (words.starts_with('<')) continue;
    if (!is_indented(line)) {
      const size_t colon = line.find(':');
      if (colon == kAbsent) continue;
      value = find_value(metadata, line.substr(0, colon));
      if (value != nullptr) value->clear();
      words = trimmed(line.substr(colon + 1));
    }
    if (value != nullptr && !words.empty()) value->append(value->empty() ? "" : " ").append(words);
  }
  for (const Field& field : kFields) metadata.*field.member = unquoted(metadata.*field.member);
  return metadata;
}

bool is_lyrics_heading(std::string_view line) {
  std::string heading = bpe::to_lowercase(trimmed(line));
  std::erase(heading, ' ');
  return heading == "#lyric" || heading == "#lyrics";
}

std::string_view lyrics_of(std::string_view text) {
  const size_t end = text.find(kThinkEnd);
  if (end == kAbsent) return {};
  std::string_view lyrics = trimmed(text.substr(end + kThinkEnd.size()));
  if (lyrics.ends_with(kTurnEnd)) lyrics.remove_suffix(kTurnEnd.size());
  const std::string_view first_line = lyrics.substr(0, lyrics.find('\n'));
  if (is_lyrics_heading(first_line)) lyrics.remove_prefix(first_line.size());
  return trimmed(lyrics);
}

}  // namespace

Description parse_output(std::string_view text) {
  require_utf8(text, "the planner's output");
  const std::string_view lyrics = lyrics_of(text);
  return {.metadata = read_metadata(trimmed(reasoning_of(text))),
          .lyrics = std::string(lyrics.starts_with(kCodePrefix) ? "" : lyrics),
          .codes = find_codes(text),
          .text = std::string(text)};
}

}  // namespace impasto::music
