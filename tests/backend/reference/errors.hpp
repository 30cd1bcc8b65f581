#pragma once

#include <cmath>
#include <cstddef>

#include "backend/reference/shadow.hpp"

// How errors arise and spread in float32 arithmetic.

namespace impasto::test {

/// The relative error of a short float32 formula with an exponential or a root in it.
inline constexpr double kFormulaError = 32 * kFloatRoundoff;

/// The same for a float32 sum of `count` terms, in any order.
inline double sum_error(size_t count) { return kFloatRoundoff * (16 + 4 * std::sqrt(static_cast<double>(count))); }

inline Approx times(Approx a, Approx b) {
  return {a.value * b.value, std::abs(a.value) * b.error + std::abs(b.value) * a.error + a.error * b.error};
}

inline Approx plus(Approx a, double b) { return {a.value + b, a.error + kFloatRoundoff * std::abs(b)}; }

}  // namespace impasto::test
