// Turns assertions into plain terms by building a pattern from its end: an assertion is a condition on all that
// follows it, given what came just before.

#include "grammar/regex/regex.hpp"

#include <array>
#include <vector>

#include "grammar/regex/parser.hpp"

namespace impasto::grammar {
namespace {

using Kind = Pattern::Kind;

/// What the rest of the text must match, for each thing that may precede it.
using Rest = std::array<Term, 3>;
constexpr size_t kAtStart = 0;
constexpr size_t kAfterWord = 1;
constexpr size_t kAfterOther = 2;

constexpr Rest always(Term term) { return {term, term, term}; }

class Builder {
 public:
  Builder(Terms& terms, const CharSet& word) : terms_(terms), word_(word) {}

  Rest prepend(const Pattern& pattern, Rest rest) {
    terms_.budget().spend(1);
    switch (pattern.kind) {
      case Kind::plain: return prepend(pattern.term, rest);
      case Kind::sequence:
        for (size_t i = pattern.parts.size(); i-- > 0;) rest = prepend(pattern.parts[i], rest);
        return rest;
      case Kind::choice: return prepend_any(pattern.parts, rest);
      case Kind::repeat: return prepend_repeat(pattern, rest);
      case Kind::start: return {rest[kAtStart], kNothing, kNothing};
      case Kind::end: return both(rest, always(kEmptyText));
      case Kind::boundary: return both(rest, boundary());
      case Kind::no_boundary: return both(rest, negate(boundary()));
      case Kind::ahead: return both(rest, prepend(pattern.parts.front(), always(kAnything)));
      case Kind::not_ahead: return both(rest, negate(prepend(pattern.parts.front(), always(kAnything))));
    }
    return rest;
  }

  Rest prepend(Term term, const Rest& rest) {
    if (rest == always(rest.front())) return always(terms_.concat(term, rest.front()));
    const auto ending_in = [&](Term last, size_t context) {
      return terms_.concat(terms_.all_of({term, terms_.concat(kAnything, last)}), rest[context]);
    };
    const Term consuming =
        rest[kAfterWord] == rest[kAfterOther]
            ? terms_.concat(non_empty(term), rest[kAfterOther])
            : terms_.any_of({ending_in(terms_.chars(word_), kAfterWord), ending_in(terms_.chars(~word_), kAfterOther)});
    return terms_.is_nullable(term) ? either(always(consuming), rest) : always(consuming);
  }

 private:
  Term non_empty(Term term) {
    return terms_.is_nullable(term) ? terms_.all_of({term, terms_.repeat(kAnyChar, 1, kUnbounded)}) : term;
  }

  Rest prepend_any(const std::vector<Pattern>& options, const Rest& rest) {
    Rest result = always(kNothing);
    for (const Pattern& option : options) result = either(result, prepend(option, rest));
    return result;
  }

  Rest prepend_repeat(const Pattern& pattern, const Rest& rest) {
    Rest result = rest;
    for (int32_t done = pattern.most; done-- > 0;) {
      result = prepend(pattern.parts.front(), result);
      if (done >= pattern.least) result = either(result, rest);
    }
    return result;
  }

  Rest boundary() {
    const Term word_next = terms_.concat(terms_.chars(word_), kAnything);
    return {word_next, terms_.negate(word_next), word_next};
  }

  Rest both(Rest a, const Rest& b) {
    for (size_t i = 0; i < a.size(); ++i) a[i] = terms_.all_of({a[i], b[i]});
    return a;
  }

  Rest either(Rest a, const Rest& b) {
    for (size_t i = 0; i < a.size(); ++i) a[i] = terms_.any_of({a[i], b[i]});
    return a;
  }

  Rest negate(Rest rest) {
    for (Term& term : rest) term = terms_.negate(term);
    return rest;
  }

  Terms& terms_;
  const CharSet& word_;
};

}  // namespace

Term compile_regex(Terms& terms, std::string_view pattern, Dialect dialect, std::string_view what) {
  const ParsedRegex parsed = parse_regex(terms, Cursor(pattern, what), dialect);
  const Term margin = dialect == Dialect::ecma ? kAnything : kEmptyText;
  Builder builder(terms, parsed.word);
  return builder.prepend(margin, builder.prepend(parsed.pattern, always(margin)))[kAtStart];
}

}  // namespace impasto::grammar
