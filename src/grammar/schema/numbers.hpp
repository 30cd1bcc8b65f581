#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "grammar/automaton/terms.hpp"
#include "grammar/schema/document.hpp"

namespace impasto::grammar {

/// An exact number: 0.`digits` times ten to the power `point`. Zero has no digits; others start and end with no 0.
struct Decimal {
  bool negative = false;
  std::string digits;
  int point = 0;

  /// Refuses a value that is not a number, or has too many digits.
  static Decimal read(const Node& number);
  static Decimal parse(std::string numeral) { return read({.type = Node::Type::number, .text = std::move(numeral)}); }

  double rounded() const;
  /// A short decimal that rounds to the double just above or below the one that this rounds to.
  Decimal neighbour(bool above) const;
  std::string whole() const;
  std::string fraction() const;
};

/// A set of numbers, as the numerals for them. With exponents, comparison is not regular, so there are two bounds.
/// Negation swaps them, and output is drawn from the lower one, so it is valid however the keywords are combined.
struct Numbers {
  Term surely = kAnything;
  Term possibly = kAnything;  ///< Also holds those that an exponent, or rounding to a double, leaves in doubt.
};

class Numerals {
 public:
  explicit Numerals(Terms& terms);

  Numbers integers();
  Numbers equal_to(const Node& number);
  Numbers at_least(const Decimal& bound, bool exclusive);
  Numbers at_most(const Decimal& bound, bool exclusive) { return negate(at_least(bound, !exclusive)); }
  Numbers multiples_of(const Node& divisor);

  Numbers both(const Numbers& a, const Numbers& b);
  Numbers negate(const Numbers& numbers);
  bool is_empty(const Numbers& numbers);

  /// What may be written for one of `numbers`.
  Term spellings(const Numbers& numbers) { return terms_.all_of({numbers.surely, finite_}); }

 private:
  Term digits(int least, int most) { return terms_.repeat(terms_.range('0', '9'), least, most); }
  Term zeros(int least, int most) { return terms_.repeat(terms_.literal("0"), least, most); }
  Term with_sign(Term magnitude) { return terms_.concat(terms_.optional(terms_.literal("-")), magnitude); }
  Term digits_above(std::string_view bound, bool same_length);
  Term fractions_above(const Decimal& magnitude);
  Term exactly(const Decimal& magnitude);
  Term plain_above(const Decimal& magnitude, bool exclusive);
  Term exponents(int least, int most);
  Term scientific_above(const Decimal& magnitude, bool exclusive);
  Term sure_numerals(Term plain, Term scientific);
  Term surely_from(const Decimal& bound, bool upwards);
  Term finite_magnitudes();

  Terms& terms_;
  Term whole_;
  Term fraction_;  ///< Optional.
  Term mantissa_;
  Term finite_;  ///< As a double.
  Term plain_;   ///< With no exponent, and not negative zero.
  Term with_exponent_;
};

}  // namespace impasto::grammar
