#include "grammar/schema/numbers.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <string_view>
#include <vector>

#include <fmt/core.h>

namespace impasto::grammar {
namespace {

constexpr int kMostDigits = 400;
constexpr int kMostExponent = 99;  // of a bounded number, which then keeps its side of the bound in a double
constexpr int kMostDoubleExponent = std::numeric_limits<double>::max_exponent10;

}  // namespace

Decimal Decimal::read(const Node& number) {
  if (number.type != Node::Type::number) refuse(number, "must be a number");
  std::string_view text = number.text;
  Decimal value{.negative = text.starts_with('-')};
  text.remove_prefix(value.negative ? 1 : 0);
  int16_t exponent = 0;
  bool fits = true;
  if (const size_t e = text.find_first_of("eE"); e != std::string_view::npos) {
    const std::string_view written = text.substr(e + (text[e + 1] == '+' ? 2 : 1));
    fits = std::from_chars(written.data(), written.data() + written.size(), exponent).ec == std::errc();
    text = text.substr(0, e);
  }
  const size_t dot = std::min(text.find_first_not_of("0123456789"), text.size());
  value.digits = std::string(text).erase(dot, 1);
  const size_t leading_zeros = value.digits.find_first_not_of('0');
  if (leading_zeros == std::string::npos) return {};
  value.digits.erase(value.digits.find_last_not_of('0') + 1).erase(0, leading_zeros);
  value.point = static_cast<int>(dot) - static_cast<int>(leading_zeros) + exponent;
  if (!fits || value.digits.size() > kMostDigits || std::abs(value.point) > kMostDigits) {
    refuse(number, fmt::format("has more than the limit of {} digits", kMostDigits));
  }
  return value;
}

// Written with no point, which would depend on the locale.
double Decimal::rounded() const {
  const int exponent = point - static_cast<int>(digits.size());
  return std::strtod(fmt::format("{}0{}e{}", negative ? "-" : "", digits, exponent).c_str(), nullptr);
}

Decimal Decimal::neighbour(bool above) const {
  const double next = std::nextafter(rounded(), above ? HUGE_VAL : -HUGE_VAL);
  if (std::isinf(next)) return {.negative = next < 0, .digits = "2", .point = kMostDoubleExponent + 1};
  return parse(fmt::format("{}", next));
}

std::string Decimal::whole() const {
  if (point <= 0) return "0";
  std::string result = digits;
  result.resize(point, '0');
  return result;
}

std::string Decimal::fraction() const {
  return point < 0 ? std::string(-point, '0') + digits : digits.substr(std::min<size_t>(point, digits.size()));
}

Numerals::Numerals(Terms& terms) : terms_(terms) {
  const Term sign = terms.optional(terms.chars({{'+', '+'}, {'-', '-'}}));
  const Term exponent = terms.sequence({terms.chars({{'e', 'e'}, {'E', 'E'}}), sign, digits(1, kUnbounded)});
  whole_ = terms.any_of({terms.literal("0"), terms.concat(terms.range('1', '9'), digits(0, kUnbounded))});
  fraction_ = terms.optional(terms.concat(terms.literal("."), digits(1, kUnbounded)));
  mantissa_ = terms.concat(terms.range('1', '9'), fraction_);
  const Term decimal = with_sign(terms.concat(whole_, fraction_));
  finite_ = with_sign(finite_magnitudes());
  plain_ = terms.without(decimal, terms.concat(terms.literal("-"), exactly({})));
  with_exponent_ = terms.concat(decimal, exponent);
}

// The digits before the point and the exponent share the range of a double.
Term Numerals::finite_magnitudes() {
  const Term e = terms_.chars({{'e', 'e'}, {'E', 'E'}});
  const Term up = terms_.sequence({e, terms_.optional(terms_.literal("+")), zeros(0, kUnbounded)});
  const Term down = terms_.sequence({e, terms_.literal("-"), digits(1, kUnbounded)});
  const auto with_whole_digits = [&](int most) {
    const Term whole = terms_.concat(terms_.range('1', '9'), digits(0, most - 1));
    return terms_.concat(terms_.any_of({terms_.literal("0"), whole}), fraction_);
  };
  const Term up_to_307 = terms_.any_of({terms_.concat(terms_.range('1', '2'), digits(2, 2)),
                                        terms_.concat(terms_.literal("30"), terms_.range('0', '7'))});
  const Term last_mantissas = terms_.without(mantissa_, plain_above(Decimal::parse("1.7976931348623157"), true));
  return terms_.any_of({terms_.concat(with_whole_digits(kMostDoubleExponent), terms_.optional(down)),
                        terms_.sequence({with_whole_digits(kMostDoubleExponent - kMostExponent), up, digits(1, 2)}),
                        terms_.sequence({with_whole_digits(1), up, up_to_307}),
                        terms_.sequence({last_mantissas, up, terms_.literal("308")})});
}

// Drafts disagree on whether 1.0 is an integer, so it is neither produced as one nor as a non-integer.
Numbers Numerals::integers() {
  const Term zero_fraction = terms_.optional(terms_.concat(terms_.literal("."), zeros(1, kUnbounded)));
  return {with_sign(whole_), terms_.any_of({with_sign(terms_.concat(whole_, zero_fraction)), with_exponent_})};
}

Numbers Numerals::equal_to(const Node& number) {
  const Decimal value = Decimal::read(number);
  const std::string fraction = value.fraction();
  const std::string stem = (value.negative ? "-" : "") + value.whole();
  const Term shortest = terms_.literal(fraction.empty() ? stem : stem + "." + fraction);
  const Term padded = terms_.literal(stem + "." + fraction + "0");
  const Term magnitude = exactly(value);
  const Term with_its_sign = value.negative ? terms_.concat(terms_.literal("-"), magnitude) : magnitude;
  return {terms_.any_of({shortest, padded, terms_.literal(number.text)}),
          terms_.any_of({value.digits.empty() ? with_sign(magnitude) : with_its_sign, with_exponent_})};
}

// Digit strings that sort after `bound`: those of its length, or else those of any length, read as fractions.
Term Numerals::digits_above(std::string_view bound, bool same_length) {
  const Term any_digits = digits(0, kUnbounded);
  Term above = same_length ? kNothing : terms_.sequence({any_digits, terms_.range('1', '9'), any_digits});
  for (size_t i = bound.size(); i-- > 0;) {
    const auto left = static_cast<int>(bound.size() - i - 1);
    const Term larger = terms_.concat(terms_.range(bound[i] + 1, '9'), same_length ? digits(left, left) : any_digits);
    above = terms_.any_of({larger, terms_.concat(terms_.range(bound[i], bound[i]), above)});
  }
  return above;
}

// Leading zeros are counted, since the neighbours of zero have hundreds.
Term Numerals::fractions_above(const Decimal& magnitude) {
  if (magnitude.point >= 0) return digits_above(magnitude.fraction(), false);
  const int leading = -magnitude.point;
  return terms_.any_of({terms_.sequence({zeros(0, leading - 1), terms_.range('1', '9'), digits(0, kUnbounded)}),
                        terms_.concat(zeros(leading, leading), digits_above(magnitude.digits, false))});
}

Term Numerals::exactly(const Decimal& magnitude) {
  const int leading = std::max(-magnitude.point, 0);
  const std::string rest = magnitude.fraction().substr(leading);
  const Term tail = terms_.sequence(
      {terms_.literal("."), zeros(leading, leading), terms_.literal(rest), zeros(rest.empty() ? 1 : 0, kUnbounded)});
  return terms_.concat(terms_.literal(magnitude.whole()), rest.empty() ? terms_.optional(tail) : tail);
}

Term Numerals::plain_above(const Decimal& magnitude, bool exclusive) {
  const std::string whole = magnitude.whole();
  const Term longer = terms_.concat(terms_.range('1', '9'), digits(static_cast<int>(whole.size()), kUnbounded));
  return terms_.any_of({terms_.concat(terms_.any_of({longer, digits_above(whole, true)}), fraction_),
                        terms_.concat(terms_.literal(whole + "."), fractions_above(magnitude)),
                        exclusive ? kNothing : exactly(magnitude)});
}

Term Numerals::exponents(int least, int most) {
  const auto magnitudes = [&](int low, int high) {
    std::vector<Term> options;
    for (int tens = 0; tens <= kMostExponent / 10; ++tens) {
      const int first = std::max(low - 10 * tens, 0);
      const int last = std::min(high - 10 * tens, 9);
      if (first > last) continue;
      const Term lead = terms_.range('0' + tens, '0' + tens);
      options.push_back(terms_.concat(tens == 0 ? terms_.optional(lead) : lead, terms_.range('0' + first, '0' + last)));
    }
    return terms_.any_of(options);
  };
  const Term positive = terms_.concat(terms_.optional(terms_.literal("+")), magnitudes(least, most));
  const Term negative = terms_.concat(terms_.literal("-"), magnitudes(-most, -least));
  return terms_.concat(terms_.chars({{'e', 'e'}, {'E', 'E'}}), terms_.any_of({positive, negative}));
}

// Among numerals with one nonzero digit before the point.
Term Numerals::scientific_above(const Decimal& magnitude, bool exclusive) {
  if (magnitude.digits.empty()) return terms_.concat(mantissa_, exponents(-kMostExponent, kMostExponent));
  const int exponent = magnitude.point - 1;
  const Term larger_mantissa = plain_above({.digits = magnitude.digits, .point = 1}, exclusive);
  return terms_.any_of({terms_.concat(mantissa_, exponents(exponent + 1, kMostExponent)),
                        terms_.concat(larger_mantissa, exponents(exponent, exponent))});
}

// An exponent may only follow a mantissa that is itself in range. Otherwise a model that starts to write 7 under a
// maximum of 5 would be let through, and then be made to add e-1.
Term Numerals::sure_numerals(Term plain, Term scientific) {
  const Term in_range = terms_.all_of({plain, plain_});
  const Term mantissa = terms_.all_of({plain, with_sign(mantissa_)});
  const Term scaled = terms_.concat(mantissa, exponents(-kMostExponent, kMostExponent));
  return terms_.any_of({in_range, terms_.all_of({scaled, scientific})});
}

// `bound` and the numbers above it, or below it.
Term Numerals::surely_from(const Decimal& bound, bool upwards) {
  Term plain = plain_above(bound, upwards == bound.negative);
  Term scientific = scientific_above(bound, upwards == bound.negative);
  if (bound.negative) {
    plain = terms_.negate(terms_.concat(terms_.literal("-"), plain));
    scientific = terms_.negate(terms_.concat(terms_.literal("-"), scientific));
  }
  return upwards ? sure_numerals(plain, scientific) : sure_numerals(terms_.negate(plain), terms_.negate(scientific));
}

// The side that excludes the bound starts at the next double, so that none of its numerals rounds to the bound.
Numbers Numerals::at_least(const Decimal& bound, bool exclusive) {
  return {surely_from(exclusive ? bound.neighbour(true) : bound, true),
          terms_.negate(surely_from(exclusive ? bound : bound.neighbour(false), false))};
}

Numbers Numerals::multiples_of(const Node& divisor) {
  constexpr size_t kMostWholeDigits = 9;
  constexpr size_t kMostFractionalDigits = 4;
  constexpr size_t kMostScale = 30;
  const Decimal value = Decimal::read(divisor);
  if (value.negative || value.digits.empty()) refuse(divisor, "must be above zero");
  const size_t scale = value.fraction().size();
  const std::string modulus = scale == 0 ? value.whole() : value.digits;
  if (modulus.size() > (scale == 0 ? kMostWholeDigits : kMostFractionalDigits) || scale > kMostScale) {
    refuse(divisor, fmt::format("must be a whole number of up to {} digits, or have up to {} significant digits and {} "
                                "decimal places",
                                kMostWholeDigits, kMostFractionalDigits, kMostScale));
  }
  const Term multiples = terms_.multiple_of(std::stoi(modulus), static_cast<int32_t>(scale));
  return {multiples, terms_.any_of({multiples, with_exponent_})};
}

Numbers Numerals::both(const Numbers& a, const Numbers& b) {
  return {terms_.all_of({a.surely, b.surely}), terms_.all_of({a.possibly, b.possibly})};
}

Numbers Numerals::negate(const Numbers& numbers) {
  return {terms_.negate(numbers.possibly), terms_.negate(numbers.surely)};
}

// Every number has a plain numeral.
bool Numerals::is_empty(const Numbers& numbers) { return terms_.is_empty(terms_.all_of({numbers.possibly, plain_})); }

}  // namespace impasto::grammar
