#include "grammar/gbnf/parser.hpp"

#include <map>
#include <span>
#include <utility>

#include "core/error.hpp"

namespace impasto::grammar {
namespace {

using Kind = Expression::Kind;

constexpr std::string_view kNameBytes = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";

class Parser {
 public:
  explicit Parser(std::string_view text) : cursor_(text, "the grammar"), rules_{cursor_} {}

  Rules parse() && {
    for (skip_layout(true); !cursor_.at_end(); skip_layout(true)) definition();
    for (const auto& [name, use] : named_) {
      if (!use.defined) cursor_.refuse_at(use.offset, fmt::format("the rule {} is not defined", quote(name)));
    }
    if (!named_.contains("root")) cursor_.refuse_at(0, "there is no rule named root, where matching starts");
    rules_.root = named_["root"].expression;
    return std::move(rules_);
  }

 private:
  struct Named {
    int32_t expression;
    size_t offset;
    bool defined = false;
  };

  int32_t add(Expression expression) {
    rules_.expressions.push_back(std::move(expression));
    return static_cast<int32_t>(rules_.expressions.size()) - 1;
  }

  Named& rule_name() {
    const size_t offset = cursor_.offset();
    const std::string_view name = cursor_.take_while(kNameBytes);
    if (name.empty()) cursor_.refuse("expected the name of a rule");
    if (!named_.contains(name)) named_[name] = {add({.kind = Kind::choice}), offset};
    return named_[name];
  }

  void skip_layout(bool across_lines) {
    do {
      cursor_.take_while(across_lines ? " \t\r\n" : " \t");
    } while (cursor_.sees("#") && !cursor_.take_until("\r\n").empty());
  }

  void definition() {
    const size_t offset = cursor_.offset();
    const std::string_view name = Cursor(cursor_).take_while(kNameBytes);
    Named& rule = rule_name();
    if (std::exchange(rule.defined, true)) {
      cursor_.refuse_at(offset, fmt::format("the rule {} is defined twice; join the two with |", quote(name)));
    }
    skip_layout(false);
    if (!cursor_.take("::=")) cursor_.refuse("expected ::=");
    std::vector<int32_t> parts = options(0);
    rules_.expressions[rule.expression].parts = std::move(parts);
    rules_.definitions.push_back({name, rule.expression, offset});
    if (!cursor_.at_end() && !cursor_.sees_one_of("\r\n")) {
      cursor_.refuse("expected a literal, a class, a rule's name, a group or the end of the line");
    }
  }

  std::vector<int32_t> options(int depth) {
    std::vector<int32_t> parts;
    do {
      skip_layout(true);
      parts.push_back(sequence(depth));
    } while (take_bar());
    return parts;
  }

  // No rule starts with a bar, so one on a later line continues this rule.
  bool take_bar() {
    const size_t offset = cursor_.offset();
    skip_layout(true);
    if (cursor_.take("|")) return true;
    cursor_.seek(offset);
    return false;
  }

  int32_t sequence(int depth) {
    std::vector<int32_t> parts;
    while (cursor_.sees_one_of("\"[(.<!") || cursor_.sees_one_of(kNameBytes)) {
      int32_t part = item(depth);
      for (skip_layout(depth > 0); cursor_.sees_one_of("*+?{"); skip_layout(depth > 0)) part = repetition(part);
      parts.push_back(part);
    }
    return parts.empty() ? add({.term = kEmptyText}) : paired(parts);
  }

  // A balanced tree, so that a long sequence is not a deep one.
  int32_t paired(std::span<const int32_t> parts) {
    if (parts.size() == 1) return parts.front();
    const size_t half = parts.size() / 2;
    return add({.kind = Kind::pair, .parts = {paired(parts.first(half)), paired(parts.subspan(half))}});
  }

  int32_t item(int depth) {
    const size_t opening = cursor_.offset();
    if (cursor_.sees_one_of("<!")) cursor_.refuse("tokens cannot be matched by name or id; match their text instead");
    if (cursor_.take(".")) return add({.term = kAnyChar});
    if (cursor_.take("\"")) return add({.term = literal(opening)});
    if (cursor_.take("[")) return add({.term = char_class(opening)});
    if (!cursor_.take("(")) return rule_name().expression;
    if (depth == kMostGroupDepth) cursor_.refuse(fmt::format("groups may nest {} deep at most", kMostGroupDepth));
    std::vector<int32_t> parts = options(depth + 1);
    if (!cursor_.take(")")) cursor_.refuse_at(opening, "this ( is never closed");
    return add({.kind = Kind::choice, .parts = std::move(parts)});
  }

  int32_t repetition(int32_t body) {
    const size_t start = cursor_.offset();
    const char32_t sign = cursor_.take_char();
    Expression repeat{
        .kind = Kind::repeat, .parts = {body}, .least = sign == '+' ? 1 : 0, .most = sign == '?' ? 1 : kUnbounded};
    if (sign != '{') return add(std::move(repeat));
    const auto count = [&] {
      skip_layout(true);
      const auto value = cursor_.take_count();
      skip_layout(true);
      return value;
    };
    const auto least = count();
    repeat.least = least.value_or(0);
    repeat.most = cursor_.take(",") ? count().value_or(kUnbounded) : least.value_or(-1);
    if (!cursor_.take("}") || repeat.least > repeat.most) {
      cursor_.refuse_at(start, "expected {n}, {n,} or {n,m} with n at most m");
    }
    return add(std::move(repeat));
  }

  Term literal(size_t opening) {
    std::vector<Term> chars;
    while (!cursor_.take("\"")) {
      if (cursor_.at_end()) cursor_.refuse_at(opening, "this quote is never closed");
      if (cursor_.sees("\r\n")) cursor_.take("\r");
      const char32_t c = character();
      chars.push_back(rules_.terms.range(c, c));
    }
    return rules_.terms.sequence(chars);
  }

  Term char_class(size_t opening) {
    const bool negated = cursor_.take("^");
    std::vector<CharRange> ranges;
    while (!cursor_.take("]")) {
      if (cursor_.at_end()) cursor_.refuse_at(opening, "this [ is never closed");
      const size_t start = cursor_.offset();
      const char32_t first = character();
      const char32_t last = !cursor_.sees("-]") && cursor_.take("-") ? character() : first;
      if (last < first) cursor_.refuse_at(start, "this range runs backwards");
      ranges.push_back({first, last});
    }
    const CharSet set(std::move(ranges));
    return rules_.terms.chars(negated ? ~set : set);
  }

  char32_t character() {
    const size_t start = cursor_.offset();
    if (!cursor_.take("\\")) return cursor_.take_char();
    if (cursor_.sees_one_of("\\\"[]-")) return cursor_.take_char();
    switch (cursor_.take_char()) {
      case 'n': return '\n';
      case 'r': return '\r';
      case 't': return '\t';
      case 'x': return cursor_.take_hex(2);
      case 'u': return cursor_.take_hex(4);
      case 'U': return cursor_.take_hex(8);
      default: cursor_.refuse_at(start, R"(this escape is not known; use \n, \r, \t, \xHH, \uHHHH or \UHHHHHHHH)");
    }
  }

  Cursor cursor_;
  Rules rules_;
  std::map<std::string_view, Named> named_;
};

}  // namespace

Rules parse_gbnf(std::string_view text) { return Parser(text).parse(); }

}  // namespace impasto::grammar
