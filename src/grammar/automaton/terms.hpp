#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "grammar/automaton/char_set.hpp"
#include "grammar/automaton/interner.hpp"
#include "grammar/automaton/limits.hpp"

namespace impasto::grammar {

/// A regular language over characters, interned in a Terms.
using Term = int32_t;
inline constexpr Term kNothing = 0;
inline constexpr Term kEmptyText = 1;
inline constexpr Term kAnyChar = 2;
inline constexpr Term kAnything = 3;

/// After a character from `first` to `last`, what remains to be matched is `next`.
struct Edge {
  char32_t first;
  char32_t last;
  Term next;
};

/// How characters become bytes, which decides what a shortest match is.
enum class Spelling : uint8_t { utf8, json_string };

/// Regular expressions with intersection, complement and counted repetition. Each term is a state of a deterministic
/// automaton whose edges, its Brzozowski derivatives, are computed when first asked for. A repetition counts down as
/// it is matched, so a large bound costs nothing.
class Terms {
 public:
  /// How long a run of an alphabet's characters a term admits.
  struct Run {
    int length = 0;      ///< Every run up to this length can be continued to a match.
    bool exact = false;  ///< No longer run can.
  };

  explicit Terms(Spelling spelling);

  Term chars(const CharSet& set);
  Term range(char32_t first, char32_t last);
  /// `text` must be valid UTF-8.
  Term literal(std::string_view text);
  Term concat(Term head, Term tail);
  Term sequence(const std::vector<Term>& parts);
  Term repeat(Term body, int32_t least, int32_t most);
  Term optional(Term body) { return repeat(body, 0, 1); }
  Term any_of(std::vector<Term> options);
  Term all_of(std::vector<Term> conditions);
  Term negate(Term term);
  Term without(Term term, Term removed) { return all_of({term, negate(removed)}); }
  /// Decimal numerals whose value times 10^scale is a multiple of `modulus`. It does not check their syntax.
  Term multiple_of(int32_t modulus, int32_t scale) { return residue(modulus, scale, 0, false); }

  bool is_nullable(Term term) const { return facts_[term].nullable; }
  /// Whether the term is a list of fixed texts.
  bool is_literal(Term term) const { return facts_[term].literal; }

  /// Sorted and disjoint; valid for the life of this object. An edge may lead to a term that matches nothing.
  std::span<const Edge> edges(Term term);
  Term after(Term term, char32_t c);
  bool matches(Term term, std::string_view text);

  /// The bytes of a shortest match, or kNever.
  Cost shortest(Term term) { return facts_[term].cost_is_exact ? facts_[term].cost : search(term); }
  bool is_empty(Term term) { return shortest(term) == kNever; }

  /// Looks no further than `longest` characters.
  Run free_run(Term term, const CharSet& alphabet, int longest);

  Budget& budget() { return budget_; }
  size_t bytes_held() const;

 private:
  enum class Kind : uint8_t { nothing, empty_text, chars, concat, repeat, any_of, all_of, negation, residue };

  /// What follows from a term's structure, with no search.
  struct Facts {
    Cost cost = 0;  ///< A lower bound until it is exact.
    Cost least_chars = 0;
    Cost most_chars = kNever;
    uint32_t outline = 0;  ///< A hash of the term without its upper counts, or 0 if it has none.
    bool nullable = false;
    bool cost_is_exact = false;
    bool literal = false;
    bool open = false;      ///< Every text can be continued to a match.
    bool cofinite = false;  ///< All but finitely many texts match.
    bool has_edges = false;
  };

  Kind kind_of(Term term) const { return static_cast<Kind>(keys_[term].front()); }
  std::vector<int32_t> operands_of(Term term) const;
  Term add(Kind kind, std::span<const int32_t> operands, Facts facts);
  Term residue(int32_t modulus, int32_t scale, int32_t remainder, bool in_fraction);
  bool flatten(Kind kind, std::vector<Term>& terms, Term neutral, Term absorbing);
  uint32_t outline_of(Term term) const { return facts_[term].outline != 0 ? facts_[term].outline : term; }
  bool has_counts_above(Term a, Term b);
  void drop_outcounted(std::vector<Term>& options);
  Cost cheapest_char(char32_t first, char32_t last) const;

  std::vector<Edge> derive(Term term);
  std::vector<Edge> followed_by(std::span<const Edge> edges, Term tail);
  std::vector<Edge> combine(Kind kind, const std::vector<std::span<const Edge>>& lists);
  std::vector<Edge> complement(std::span<const Edge> edges);
  std::vector<Edge> residue_edges(std::span<const int32_t> operands);
  Cost search(Term start);

  Spelling spelling_;
  Interner keys_;
  std::vector<Facts> facts_;
  std::vector<std::vector<Edge>> edges_;
  size_t edge_count_ = 0;
  std::vector<int32_t> scratch_key_;
  Budget budget_;
};

}  // namespace impasto::grammar
