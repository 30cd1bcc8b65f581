#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>

#include "impasto/error.hpp"

namespace impasto::grammar {

inline constexpr size_t kMostSourceBytes = 2'000'000;
inline constexpr int kMostGroupDepth = 128;

/// The upper bound of a repetition or a count that has none.
inline constexpr int32_t kUnbounded = std::numeric_limits<int32_t>::max();

/// The length of a shortest match, in bytes.
using Cost = int64_t;
inline constexpr Cost kNever = Cost{1} << 60;
inline constexpr Cost kMostClosingBytes = 1'000'000;

constexpr Cost plus(Cost a, Cost b) { return std::min(a + b, kNever); }
constexpr Cost times(Cost cost, Cost count) { return count > 0 && cost > kNever / count ? kNever : cost * count; }

/// Has its own type so that a compiler can add the place it had reached.
class TooComplex : public Error {
 public:
  explicit TooComplex(const std::string& reason)
      : Error(ErrorKind::invalid_argument, "the constraint is too complex: " + reason + "; simplify it") {}
};

/// Bounds the time and the call stack of a compilation or of a matcher. It counts steps, not seconds, so a
/// constraint gets the same verdict on every machine.
class Budget {
 public:
  /// Counts one level of recursion for as long as it lives.
  class Level {
   public:
    explicit Level(Budget& budget) : depth_(budget.depth_) {
      if (depth_ >= kMostDepth)
        throw TooComplex("its parts nest deeper than " + std::to_string(kMostDepth) + " levels");
      ++depth_;
    }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --depth_; }

   private:
    int& depth_;
  };

  void spend(size_t steps) {
    if (spent_ + steps > kMostSteps) throw TooComplex("it takes more than " + std::to_string(kMostSteps) + " steps");
    spent_ += steps;
  }

  void reset() { spent_ = 0; }

  /// Only in part, so that a constraint which is costly at every byte runs out too.
  void refill() { spent_ -= std::min(spent_, kStepsPerRefill); }

 private:
  static constexpr size_t kMostSteps = 30'000'000;
  static constexpr size_t kStepsPerRefill = 300'000;
  static constexpr int kMostDepth = 500;

  size_t spent_ = 0;
  int depth_ = 0;
};

}  // namespace impasto::grammar
