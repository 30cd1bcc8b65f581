#include "grammar/regex/parser.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/error.hpp"
#include "grammar/regex/classes.hpp"

namespace impasto::grammar {
namespace {

using Kind = Pattern::Kind;

// A repetition that holds an assertion is the one thing that is unrolled.
constexpr int32_t kMostAssertionRepeats = 64;

struct Bounds {
  int32_t least;
  int32_t most;
};

class Parser {
 public:
  Parser(Terms& terms, Cursor cursor, Dialect dialect)
      : terms_(terms),
        cursor_(cursor),
        dialect_(dialect),
        flags_{.unicode = dialect == Dialect::rust},
        classes_(cursor_, dialect, flags_, terms.budget()) {}

  ParsedRegex parse() {
    Pattern pattern = choice(0);
    if (!cursor_.at_end()) cursor_.refuse("this ) closes nothing");
    return {std::move(pattern), std::move(word_)};
  }

 private:
  Pattern join(Kind kind, std::vector<Pattern> parts) {
    if (parts.size() == 1) return std::move(parts.front());
    std::vector<Term> terms;
    for (const Pattern& part : parts) {
      if (part.kind != Kind::plain) return {.kind = kind, .parts = std::move(parts)};
      terms.push_back(part.term);
    }
    return {.term = kind == Kind::choice ? terms_.any_of(std::move(terms)) : terms_.sequence(terms)};
  }

  static Pattern wrap(Kind kind, Pattern part) {
    Pattern pattern{.kind = kind};
    pattern.parts.push_back(std::move(part));
    return pattern;
  }

  Pattern choice(int depth) {
    std::vector<Pattern> options;
    do {
      options.push_back(sequence(depth));
    } while (cursor_.take("|"));
    return join(Kind::choice, std::move(options));
  }

  Pattern sequence(int depth) {
    std::vector<Pattern> parts;
    for (classes_.skip_layout(); !cursor_.at_end() && !cursor_.sees_one_of("|)"); classes_.skip_layout()) {
      parts.push_back(repeated(atom(depth)));
    }
    return join(Kind::sequence, std::move(parts));
  }

  Pattern repeated(Pattern pattern) {
    for (bool again = false;; again = true) {
      classes_.skip_layout();
      const size_t start = cursor_.offset();
      const auto bounds = quantifier();
      if (!bounds) return pattern;
      if (again && (dialect_ == Dialect::ecma || pattern.kind != Kind::plain)) {
        cursor_.refuse_at(start, "a repetition cannot be repeated; put it in a group");
      }
      if (bounds->least > bounds->most) cursor_.refuse_at(start, "the lower count is above the upper one");
      cursor_.take("?");  // laziness does not change which texts match
      if (pattern.kind == Kind::plain) {
        pattern.term = terms_.repeat(pattern.term, bounds->least, bounds->most);
        continue;
      }
      if (bounds->most > kMostAssertionRepeats) {
        cursor_.refuse_at(start, fmt::format("a group with an anchor or a lookahead may repeat {} times at most",
                                             kMostAssertionRepeats));
      }
      pattern = wrap(Kind::repeat, std::move(pattern));
      pattern.least = bounds->least;
      pattern.most = bounds->most;
    }
  }

  std::optional<Bounds> quantifier() {
    if (cursor_.take("*")) return Bounds{0, kUnbounded};
    if (cursor_.take("+")) return Bounds{1, kUnbounded};
    if (cursor_.take("?")) return Bounds{0, 1};
    const size_t start = cursor_.offset();
    if (!cursor_.take("{")) return std::nullopt;
    const auto count = [&] {
      const std::string_view padding = dialect_ == Dialect::rust ? " " : "";
      cursor_.take_while(padding);
      const auto value = cursor_.take_count();
      cursor_.take_while(padding);
      return value;
    };
    if (const auto least = count()) {
      const int32_t most = cursor_.take(",") ? count().value_or(kUnbounded) : *least;
      if (cursor_.take("}")) return Bounds{*least, most};
    } else if (cursor_.take(",")) {
      count();
      if (cursor_.sees("}")) {
        cursor_.refuse_at(start,
                          "{,n} is a count in some dialects and text in others; write {0,n}, or \\{ for a brace");
      }
    }
    if (dialect_ == Dialect::rust) cursor_.refuse_at(start, "expected {n}, {n,} or {n,m}; write \\{ for a brace");
    cursor_.seek(start);
    return std::nullopt;
  }

  Pattern atom(int depth) {
    const size_t start = cursor_.offset();
    if (quantifier()) cursor_.refuse_at(start, "there is nothing to repeat");
    if (cursor_.sees("(")) return group(depth + 1);
    if (cursor_.take("^") || cursor_.take("\\A")) return {.kind = Kind::start};
    if (cursor_.take("$") || cursor_.take("\\z") || cursor_.take("\\Z")) return {.kind = Kind::end};
    if (cursor_.take("\\b")) return boundary(Kind::boundary, start);
    if (cursor_.take("\\B")) return boundary(Kind::no_boundary, start);
    if (dialect_ == Dialect::rust && (cursor_.sees("\\<") || cursor_.sees("\\>"))) {
      cursor_.refuse(R"(\< and \> are not supported; use \b)");
    }
    return {.term = terms_.chars(classes_.read())};
  }

  Pattern boundary(Kind kind, size_t start) {
    if (word_.empty()) word_ = classes_.word();
    if (word_.contains(U'é') != flags_.unicode)
      cursor_.refuse_at(start, "ASCII and Unicode boundaries cannot be mixed");
    return {.kind = kind};
  }

  Pattern group(int depth) {
    const size_t opening = cursor_.offset();
    if (depth > kMostGroupDepth) cursor_.refuse(fmt::format("groups may nest {} deep at most", kMostGroupDepth));
    const RegexFlags outer = flags_;
    std::optional<Kind> lookahead;
    cursor_.take("(");
    if (cursor_.sees("?<=") || cursor_.sees("?<!")) cursor_.refuse_at(opening, "lookbehind is not supported");
    if (cursor_.take("?=")) {
      lookahead = Kind::ahead;
    } else if (cursor_.take("?!")) {
      lookahead = Kind::not_ahead;
    } else if (cursor_.take("?<") || cursor_.take("?P<")) {
      if (cursor_.take_until(">()").empty() || !cursor_.take(">")) cursor_.refuse("expected a group's name and >");
    } else if (cursor_.take("?")) {
      read_flags();
      if (cursor_.take(")")) return {};  // they hold to the end of the enclosing group
      cursor_.take(":");
    }
    Pattern inside = choice(depth);
    if (!cursor_.take(")")) cursor_.refuse_at(opening, "this ( is never closed");
    flags_ = outer;
    if (lookahead) return wrap(*lookahead, std::move(inside));
    return inside;
  }

  void read_flags() {
    for (bool on = true; !cursor_.sees_one_of(":)");) {
      const size_t start = cursor_.offset();
      switch (cursor_.take_char()) {
        case '-': on = false; break;
        case 'i': flags_.ignore_case = on; break;
        case 's': flags_.dot_matches_newline = on; break;
        case 'x': flags_.verbose = on; break;
        case 'u': flags_.unicode = on; break;
        case 'U': break;  // swaps greed and laziness
        default: cursor_.refuse_at(start, "only the flags i, s, u, x and U are supported");
      }
    }
  }

  Terms& terms_;
  Cursor cursor_;
  Dialect dialect_;
  RegexFlags flags_;
  ClassReader classes_;
  CharSet word_;
};

}  // namespace

ParsedRegex parse_regex(Terms& terms, Cursor cursor, Dialect dialect) { return Parser(terms, cursor, dialect).parse(); }

}  // namespace impasto::grammar
