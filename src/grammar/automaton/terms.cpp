// Builds terms, simplifying them enough that each has finitely many derivatives.

#include "grammar/automaton/terms.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "core/utf8.hpp"

namespace impasto::grammar {
namespace {

constexpr uint32_t mix(uint32_t a, uint32_t b) { return (std::rotl(a * 0x9E3779B1U, 15) ^ b) * 0x85EBCA6BU | 1U << 31; }

}  // namespace

Terms::Terms(Spelling spelling) : spelling_(spelling) {
  add(Kind::nothing, {}, {.cost = kNever, .least_chars = kNever, .most_chars = 0, .cost_is_exact = true});
  add(Kind::empty_text, {}, {.most_chars = 0, .nullable = true, .literal = true});
  repeat(chars(CharSet::all()), 0, kUnbounded);
}

Term Terms::add(Kind kind, std::span<const int32_t> operands, Facts facts) {
  constexpr size_t kStepsPerTerm = 4;
  budget_.spend(kStepsPerTerm + operands.size());
  scratch_key_.assign(1, static_cast<int32_t>(kind));
  scratch_key_.insert(scratch_key_.end(), operands.begin(), operands.end());
  const Term term = keys_.intern(scratch_key_);
  if (keys_.size() > facts_.size()) {
    facts.cost_is_exact |= facts.nullable;
    facts.open |= facts.cofinite;
    facts_.push_back(facts);
    edges_.emplace_back();
  }
  return term;
}

std::vector<int32_t> Terms::operands_of(Term term) const {
  const auto key = keys_[term];
  return {key.begin() + 1, key.end()};
}

Cost Terms::cheapest_char(char32_t first, char32_t last) const {
  if (first >= 0x10000) return 4;
  if (first >= 0x800) return 3;
  if (first >= 0x80) return 2;
  if (spelling_ == Spelling::utf8) return 1;
  if (last >= ' ') return first == last && (first == '"' || first == '\\') ? 2 : 1;
  const bool has_short_escape = first <= '\r' && last >= '\b' && (first != '\v' || last != '\v');
  return has_short_escape ? 2 : 6;
}

Term Terms::chars(const CharSet& set) {
  if (set.empty()) return kNothing;
  Facts facts{.cost = kNever, .least_chars = 1, .most_chars = 1, .cost_is_exact = true};
  std::vector<int32_t> bounds;
  for (const auto [first, last] : set.ranges()) {
    bounds.insert(bounds.end(), {static_cast<int32_t>(first), static_cast<int32_t>(last)});
    facts.cost = std::min(facts.cost, cheapest_char(first, last));
  }
  facts.literal = bounds.front() == bounds.back();
  return add(Kind::chars, bounds, facts);
}

Term Terms::range(char32_t first, char32_t last) {
  if (first != last || is_surrogate(first)) return chars({{first, last}});
  const auto c = static_cast<int32_t>(first);
  return add(
      Kind::chars, std::array{c, c},
      {.cost = cheapest_char(first, last), .least_chars = 1, .most_chars = 1, .cost_is_exact = true, .literal = true});
}

Term Terms::literal(std::string_view text) {
  Term term = kEmptyText;
  for (size_t i = text.size(); i-- > 0;) {
    if ((text[i] & 0xC0) == 0x80) continue;
    const char32_t c = decode_utf8(text.substr(i)).code_point;
    term = concat(range(c, c), term);
  }
  return term;
}

Term Terms::concat(Term head, Term tail) {
  if (head == kNothing || tail == kNothing) return kNothing;
  if (head == kEmptyText) return tail;
  if (tail == kEmptyText) return head;
  const Facts& a = facts_[head];
  const Facts& b = facts_[tail];
  if ((head == kAnything && b.nullable) || (tail == kAnything && a.nullable)) return kAnything;
  if (plus(a.cost, b.cost) == kNever) return kNothing;
  return add(Kind::concat, std::array{head, tail},
             {.cost = a.cost + b.cost,
              .least_chars = plus(a.least_chars, b.least_chars),
              .most_chars = plus(a.most_chars, b.most_chars),
              .outline = (a.outline | b.outline) == 0 ? 0 : mix(outline_of(head), outline_of(tail)),
              .nullable = a.nullable && b.nullable,
              .cost_is_exact = a.cost_is_exact && b.cost_is_exact,
              .literal = a.literal && b.literal,
              .open = a.open && b.cost_is_exact});
}

Term Terms::sequence(const std::vector<Term>& parts) {
  Term term = kEmptyText;
  for (size_t i = parts.size(); i-- > 0;) term = concat(parts[i], term);
  return term;
}

Term Terms::repeat(Term body, int32_t least, int32_t most) {
  if (least > most) return kNothing;
  if (most == 0 || body == kEmptyText) return kEmptyText;
  if (body == kNothing) return least == 0 ? kEmptyText : kNothing;
  const Facts& facts = facts_[body];
  if (facts.nullable) least = 0;
  if (body == kAnything || (most == 1 && (least == 1 || facts.nullable))) return body;
  if (times(facts.cost, least) == kNever) return kNothing;
  return add(Kind::repeat, std::array{body, least, most},
             {.cost = facts.cost * least,
              .least_chars = times(facts.least_chars, least),
              .most_chars = most == kUnbounded ? kNever : times(facts.most_chars, most),
              .outline = most == kUnbounded ? 0 : mix(body, least),
              .nullable = least == 0,
              .cost_is_exact = facts.cost_is_exact,
              .cofinite = body == kAnyChar && most == kUnbounded});
}

// Makes `terms` a sorted set with no member of `kind`. Returns false if together they come to `absorbing`.
bool Terms::flatten(Kind kind, std::vector<Term>& terms, Term neutral, Term absorbing) {
  for (size_t i = 0, given = terms.size(); i < given; ++i) {
    if (terms[i] == absorbing) return false;
    if (kind_of(terms[i]) != kind) continue;
    const auto nested = keys_[terms[i]].subspan(1);
    budget_.spend(nested.size());
    terms[i] = neutral;
    terms.insert(terms.end(), nested.begin(), nested.end());
  }
  std::erase(terms, neutral);
  make_set(terms);
  return std::ranges::none_of(terms, [&](Term term) {
    return kind_of(term) == Kind::negation && std::ranges::binary_search(terms, keys_[term][1]);
  });
}

// Whether `a` is `b` but for upper counts that are no lower, and so matches all that `b` does.
bool Terms::has_counts_above(Term a, Term b) {
  for (; a != b; a = keys_[a][2], b = keys_[b][2]) {
    const Budget::Level level(budget_);
    budget_.spend(1);
    const auto first = keys_[a];
    const auto second = keys_[b];
    if (kind_of(a) != kind_of(b)) return false;
    if (kind_of(a) == Kind::repeat) return first[1] == second[1] && first[2] == second[2] && first[3] >= second[3];
    if (kind_of(a) != Kind::concat || !has_counts_above(first[1], second[1])) return false;
  }
  return true;
}

// Without this, (\w{1,30} ?){1,100} would track every pair of counts that the text so far allows.
void Terms::drop_outcounted(std::vector<Term>& options) {
  std::vector<std::pair<uint32_t, size_t>> counted;
  for (size_t i = 0; i < options.size(); ++i) {
    if (facts_[options[i]].outline != 0) counted.emplace_back(facts_[options[i]].outline, i);
  }
  std::ranges::sort(counted);
  for (size_t i = 0; i < counted.size(); ++i) {
    Term& a = options[counted[i].second];
    for (size_t j = i + 1; a != kNothing && j < counted.size() && counted[j].first == counted[i].first; ++j) {
      Term& b = options[counted[j].second];
      if (has_counts_above(a, b)) {
        b = kNothing;
      } else if (has_counts_above(b, a)) {
        a = kNothing;
      }
    }
  }
  std::erase(options, kNothing);
}

Term Terms::any_of(std::vector<Term> options) {
  if (!flatten(Kind::any_of, options, kNothing, kAnything)) return kAnything;
  drop_outcounted(options);
  if (options.size() <= 1) return options.empty() ? kNothing : options.front();
  Facts all{.cost = kNever, .least_chars = kNever, .most_chars = 0, .literal = true};
  Cost least_exact = kNever;
  for (const Term option : options) {
    const Facts& facts = facts_[option];
    all.cost = std::min(all.cost, facts.cost);
    all.least_chars = std::min(all.least_chars, facts.least_chars);
    all.most_chars = std::max(all.most_chars, facts.most_chars);
    all.nullable |= facts.nullable;
    all.literal &= facts.literal;
    all.open |= facts.open;
    all.cofinite |= facts.cofinite;
    if (facts.cost_is_exact) least_exact = std::min(least_exact, facts.cost);
  }
  all.cost_is_exact = least_exact == all.cost;
  return add(Kind::any_of, options, all);
}

Term Terms::all_of(std::vector<Term> conditions) {
  if (!flatten(Kind::all_of, conditions, kAnything, kNothing)) return kNothing;
  if (conditions.size() <= 1) return conditions.empty() ? kAnything : conditions.front();
  Facts all{.nullable = true, .open = true};
  int not_cofinite = 0;
  for (const Term condition : conditions) {
    const Facts& facts = facts_[condition];
    all.cost = std::max(all.cost, facts.cost);
    all.least_chars = std::max(all.least_chars, facts.least_chars);
    all.most_chars = std::min(all.most_chars, facts.most_chars);
    all.nullable &= facts.nullable;
    all.literal |= facts.literal;
    all.open &= facts.open;
    not_cofinite += facts.cofinite ? 0 : 1;
  }
  if (all.cost == kNever || all.least_chars > all.most_chars) return kNothing;
  if (all.most_chars == 0) return all.nullable ? kEmptyText : kNothing;
  all.open &= not_cofinite <= 1;
  all.cofinite = not_cofinite == 0;
  return add(Kind::all_of, conditions, all);
}

Term Terms::negate(Term term) {
  if (term == kNothing) return kAnything;
  if (term == kAnything) return kNothing;
  if (kind_of(term) == Kind::negation) return keys_[term][1];
  const Facts& facts = facts_[term];
  const Cost least = facts.nullable ? 1 : 0;
  return add(Kind::negation, std::array{term},
             {.cost = least, .least_chars = least, .nullable = !facts.nullable, .cofinite = facts.most_chars < kNever});
}

// `scale` is the number of fraction digits that still count towards the remainder.
Term Terms::residue(int32_t modulus, int32_t scale, int32_t remainder, bool in_fraction) {
  int64_t padded = remainder;
  for (int i = 0; i < scale; ++i) padded = padded * 10 % modulus;
  Cost digits = padded == 0 ? 0 : 1;
  if (scale == 0 && remainder != 0) {
    if (in_fraction) return kNothing;
    // The fewest digits that reach a multiple, which leads the search straight to one.
    for (int64_t reach = 10; (modulus - remainder * reach % modulus) % modulus >= reach; reach *= 10) ++digits;
  }
  return add(Kind::residue, std::array{modulus, scale, remainder, in_fraction ? 1 : 0},
             {.cost = digits, .least_chars = digits, .nullable = padded == 0});
}

size_t Terms::bytes_held() const {
  return keys_.bytes_held() + facts_.capacity() * (sizeof(Facts) + sizeof(std::vector<Edge>)) +
         edge_count_ * sizeof(Edge);
}

}  // namespace impasto::grammar
