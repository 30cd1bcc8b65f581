#pragma once

namespace impasto {

/// The chance that a guess is right: a prior, outweighed by the last few dozen outcomes.
class Odds {
 public:
  explicit Odds(double prior) : prior_(prior) {}

  double chance() const { return (hits_ + kPriorWeight * prior_) / (trials_ + kPriorWeight); }

  void count(bool was_right) {
    fade();
    hits_ += was_right ? 1 : 0;
    ++trials_;
  }

  /// Lets the outcomes so far count for a little less.
  void fade() {
    hits_ *= kMemory;
    trials_ *= kMemory;
  }

 private:
  static constexpr double kPriorWeight = 4;
  static constexpr double kMemory = 0.98;

  double prior_;
  double hits_ = 0;
  double trials_ = 0;
};

}  // namespace impasto
