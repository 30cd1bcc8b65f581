// The planner was trained on PyYAML's output, so its quoting and folding are part of the prompt.

#include <algorithm>

#include <fmt/format.h>

#include "core/utf8.hpp"
#include "grammar/matcher.hpp"
#include "music/fields.hpp"
#include "music/strings.hpp"

namespace impasto::music {
namespace {

/// The plain scalars to which YAML 1.1 gives another type than text.
constexpr std::string_view kTypedScalars = R"((?x)
    | ~ | null|Null|NULL | = | <<
    | yes|Yes|YES | no|No|NO | true|True|TRUE | false|False|FALSE | on|On|ON | off|Off|OFF
    | [-+]? (0b[01_]+ | 0[0-7_]* | 0x[0-9a-fA-F_]+ | [1-9][0-9_]* (:[0-5]?[0-9])*)
    | ([-+]? [0-9][0-9_]* \. | \.[0-9]) [0-9_]* ([eE][-+][0-9]+)?
    | [-+]? [0-9][0-9_]* (:[0-5]?[0-9])+ \.[0-9_]*
    | [-+]? \.(inf|Inf|INF) | \.(nan|NaN|NAN)
    | [0-9]{4}-[0-9]{2}-[0-9]{2}
    | [0-9]{4}-[0-9]{1,2}-[0-9]{1,2} ([Tt]|\x20+) [0-9]{1,2}:[0-9]{2}:[0-9]{2} (\.[0-9]*)?
      (\x20* (Z | [-+][0-9]{1,2} (:[0-9]{2})?))?)";

bool reads_as_another_type(std::string_view text) {
  static const grammar::Grammar kGrammar = grammar::Grammar::regex(kTypedScalars);
  grammar::Matcher matcher(kGrammar);
  return matcher.is_accepting(matcher.step_bytes(matcher.start(), text));
}

bool needs_quotes(const std::string& text) {
  constexpr std::string_view kIndicators = "#,[]{}&*!|>'\"%@`";
  const std::string ended = text + ' ';
  return kIndicators.find(ended.front()) != std::string_view::npos || ended.starts_with("---") ||
         ended.starts_with("...") || ended.starts_with("- ") || ended.starts_with("? ") ||
         ended.find(": ") != std::string::npos || ended.find(" #") != std::string::npos || reads_as_another_type(text);
}

std::string to_scalar(const std::string& text) {
  if (!text.empty() && text.find_first_not_of("0123456789") == std::string::npos) {
    return text.substr(std::min(text.find_first_not_of('0'), text.size() - 1));
  }
  if (!needs_quotes(text)) return text;
  std::string quoted = "'";
  for (const char c : text) quoted.append(c == '\'' ? 2 : 1, c);
  return quoted + "'";
}

/// Breaks at each lone space that lies past the width.
std::string folded(std::string_view line) {
  constexpr int kWidth = 80;
  constexpr int kIndent = 2;
  std::string lines;
  int column = 0;
  for (size_t at = 0; at < line.size();) {
    const size_t size = decode_utf8(line.substr(at)).size;
    if (column > kWidth && line[at] == ' ' && line[at - 1] != ' ' && line[at + 1] != ' ') {
      lines.append("\n").append(kIndent, ' ');
      column = kIndent;
    } else {
      lines += line.substr(at, size);
      ++column;
    }
    at += size;
  }
  return lines;
}

}  // namespace

std::string to_yaml(const Field& field, std::string_view value) {
  require_utf8(value, field.name);
  const std::string text = on_one_line(field == kTimesignature ? without_quarters(value) : value);
  return folded(fmt::format("{}: {}", field.name, to_scalar(text)));
}

std::string to_yaml(const Metadata& metadata) {
  std::vector<std::string> entries;
  for (const Field& field : kFields) {
    const std::string& value = metadata.*field.member;
    if (field != kGenres && !value.empty()) entries.push_back(to_yaml(field, value));
  }
  return fmt::format("{}", fmt::join(entries, "\n"));
}

}  // namespace impasto::music
