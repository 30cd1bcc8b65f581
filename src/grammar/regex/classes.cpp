#include "grammar/regex/classes.hpp"

#include <array>
#include <cctype>
#include <utility>
#include <vector>

#include "core/error.hpp"
#include "grammar/regex/unicode.hpp"

namespace impasto::grammar {
namespace {

using namespace std::string_view_literals;

/// Each name with the first and last characters of its ranges.
constexpr std::array<std::pair<std::string_view, std::string_view>, 14> kPosixClasses = {{
    {"alnum", "09AZaz"},
    {"alpha", "AZaz"},
    {"ascii", "\0\x7F"sv},
    {"blank", "\t\t  "},
    {"cntrl", "\0\x1F\x7F\x7F"sv},
    {"digit", "09"},
    {"graph", "!~"},
    {"lower", "az"},
    {"print", " ~"},
    {"punct", "!/:@[`{~"},
    {"space", "\t\r  "},
    {"upper", "AZ"},
    {"word", "09AZ__az"},
    {"xdigit", "09AFaf"},
}};

}  // namespace

CharSet ClassReader::read() {
  if (cursor_.take(".")) return dot();
  if (cursor_.sees("[")) return bracketed(0);
  if (auto named = named_class()) return *std::move(named);
  const char32_t c = literal();
  return folded({{c, c}});
}

void ClassReader::skip_layout() {
  while (flags_.verbose) {
    cursor_.take_while(" \t\n\v\f\r");
    if (!cursor_.sees("#")) return;
    cursor_.take_until("\n");
  }
}

CharSet ClassReader::dot() const {
  if (flags_.dot_matches_newline) return CharSet::all();
  return dialect_ == Dialect::rust ? ~CharSet{{'\n', '\n'}} : ~CharSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
}

CharSet ClassReader::word() const {
  return flags_.unicode ? unicode_word() : CharSet{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
}

CharSet ClassReader::space() const {
  CharSet ascii = {{'\t', '\r'}, {' ', ' '}};
  if (dialect_ == Dialect::rust && !flags_.unicode) return ascii;
  const char32_t own = dialect_ == Dialect::rust ? 0x85 : 0xFEFF;
  return ascii | CharSet{{own, own},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
                         {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
}

CharSet ClassReader::folded(const CharSet& set) {
  constexpr size_t kStepsPerFolding = 1000;
  if (!flags_.ignore_case) return set;
  budget_.spend(kStepsPerFolding);
  const CharSet all_cases = with_other_cases(set);
  return flags_.unicode ? all_cases : set | (all_cases & CharSet{{0, 0x7F}});
}

std::optional<CharSet> ClassReader::named_class() {
  if (!cursor_.sees("\\") || cursor_.rest().size() < 2) return std::nullopt;
  const char letter = cursor_.rest()[1];
  if ("dDsSwWpP"sv.find(letter) == std::string_view::npos) return std::nullopt;
  cursor_.seek(cursor_.offset() + 2);
  const bool negated = letter < 'a';
  CharSet set;
  switch (std::tolower(letter)) {
    case 'd': set = flags_.unicode ? unicode_digits() : CharSet{{'0', '9'}}; break;
    case 's': set = space(); break;
    case 'w': set = word(); break;
    default: return property(negated);
  }
  budget_.spend(8 * set.ranges().size());
  return negated ? ~set : set;
}

CharSet ClassReader::property(bool negated) {
  const size_t start = cursor_.offset();
  std::string_view name = cursor_.rest().substr(0, 1);
  if (cursor_.take("{")) {
    if (cursor_.take("^")) negated = !negated;
    name = cursor_.take_until("}");
  }
  cursor_.take_char();
  const auto set = unicode_property(name);
  if (!set) cursor_.refuse_at(start, fmt::format("{} is not a known Unicode property", quote(name)));
  budget_.spend(8 * set->ranges().size());
  return negated ? ~folded(*set) : folded(*set);
}

char32_t ClassReader::literal() {
  const size_t start = cursor_.offset();
  if (!cursor_.take("\\")) return cursor_.take_char();
  const bool ecma = dialect_ == Dialect::ecma;
  const char32_t c = cursor_.take_char();
  switch (c) {
    case 'f': return '\f';
    case 'n': return '\n';
    case 'r': return '\r';
    case 't': return '\t';
    case 'v': return '\v';
    case 'x': return numeric_escape(2);
    case 'u': return numeric_escape(4);
    default: break;
  }
  if (!ecma && c == 'a') return '\a';
  if (!ecma && c == 'U') return numeric_escape(8);
  if (ecma && c == 'b') return '\b';
  if (ecma && c == 'c') return cursor_.take_char() % 32;
  if (ecma && c == '0' && !cursor_.sees_one_of(kDigits)) return 0;
  if (c == 'k' || (c >= '1' && c <= '9')) cursor_.refuse_at(start, "backreferences are not supported");
  if (c < 0x80 && std::isalnum(static_cast<int>(c)) != 0) {
    cursor_.refuse_at(start, fmt::format("\\{} is not a known escape", static_cast<char>(c)));
  }
  return c;
}

char32_t ClassReader::numeric_escape(size_t digits) {
  if (cursor_.take("{")) {
    const char32_t c = cursor_.take_hex(Cursor(cursor_).take_while(kHexDigits).size());
    if (!cursor_.take("}")) cursor_.refuse("expected }");
    return c;
  }
  const char32_t c = cursor_.take_hex(digits);
  if (c >> 10 != 0xD800 >> 10 || !cursor_.sees("\\u")) return c;
  Cursor ahead = cursor_;
  ahead.take("\\u");
  const char32_t low = ahead.sees("{") ? 0 : ahead.take_hex(4);
  if (low >> 10 != 0xDC00 >> 10) return c;
  cursor_ = ahead;
  return 0x10000 + ((c & 0x3FF) << 10 | (low & 0x3FF));
}

CharSet ClassReader::bracketed(int depth) {
  const size_t opening = cursor_.offset();
  if (depth > kMostGroupDepth) cursor_.refuse(fmt::format("classes may nest {} deep at most", kMostGroupDepth));
  cursor_.take("[");
  const bool negated = cursor_.take("^");
  CharSet set = members(opening, depth, true);
  while (!cursor_.take("]")) {
    budget_.spend(8 * set.ranges().size());
    const char operation = cursor_.rest().front();
    cursor_.seek(cursor_.offset() + 2);
    const CharSet other = members(opening, depth, false);
    if (operation == '&') {
      set = set & other;
    } else {
      set = operation == '-' ? set - other : (set - other) | (other - set);
    }
  }
  return negated ? ~set : set;
}

// Stops at the closing bracket, or at one of Rust's set operators.
CharSet ClassReader::members(size_t opening, int depth, bool first) {
  std::vector<CharRange> ranges;
  for (;; first = false) {
    skip_layout();
    if (cursor_.at_end()) cursor_.refuse_at(opening, "this [ is never closed");
    const bool at_operator = cursor_.sees("&&") || cursor_.sees("--") || cursor_.sees("~~");
    if (dialect_ == Dialect::rust ? !first && (at_operator || cursor_.sees("]")) : cursor_.sees("]")) break;
    const CharSet set = member(depth);
    ranges.insert(ranges.end(), set.ranges().begin(), set.ranges().end());
  }
  return folded(CharSet(std::move(ranges)));
}

CharSet ClassReader::member(int depth) {
  const bool rust = dialect_ == Dialect::rust;
  if (auto posix = posix_class()) return *std::move(posix);
  if (rust && cursor_.sees("[")) return bracketed(depth + 1);
  if (auto named = named_class()) return *std::move(named);
  const size_t start = cursor_.offset();
  const char32_t low = literal();
  if (cursor_.sees("-]") || (rust && cursor_.sees("--")) || !cursor_.take("-")) return {{low, low}};
  if (const auto after_hyphen = named_class()) return *after_hyphen | CharSet{{low, low}, {'-', '-'}};
  const char32_t high = literal();
  if (high < low) cursor_.refuse_at(start, "this range runs backwards");
  return {{low, high}};
}

std::optional<CharSet> ClassReader::posix_class() {
  Cursor ahead = cursor_;
  if (dialect_ != Dialect::rust || !ahead.take("[:")) return std::nullopt;
  const bool negated = ahead.take("^");
  for (const auto& [name, bounds] : kPosixClasses) {
    if (!ahead.sees(fmt::format("{}:]", name))) continue;
    cursor_.seek(ahead.offset() + name.size() + 2);
    std::vector<CharRange> ranges;
    for (size_t i = 0; i < bounds.size(); i += 2) {
      ranges.push_back({static_cast<char32_t>(bounds[i]), static_cast<char32_t>(bounds[i + 1])});
    }
    return negated ? ~folded(CharSet(ranges)) : CharSet(ranges);
  }
  return std::nullopt;
}

}  // namespace impasto::grammar
