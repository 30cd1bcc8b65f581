#include "decode/speculation_costs.hpp"

#include <algorithm>
#include <cmath>

namespace impasto {
namespace {

/// How far one pass's time strays from that of the next, as a share of it.
constexpr double kNoise = 0.12;
/// With each step, an estimate that is worse than the first guess goes back to it by this much of the way.
constexpr double kForgiveness = 0.001;

double first_variance(double row_cost) { return std::pow(row_cost + 0.03, 2); }

/// A running mean that one stall, such as a page fault or the recording of a graph, cannot move far.
void blend(double& mean, double sample, double weight) { mean += weight * (std::min(sample, 1.5 * mean) - mean); }

}  // namespace

PassCosts::PassCosts(double row_cost, int warm_ups) : row_cost_(row_cost), warm_ups_(warm_ups) {
  stretches_.fill({row_cost, first_variance(row_cost)});
}

int PassCosts::overlap(int stretch, int rows) {
  const int first = 1 << stretch;
  return std::max(0, (stretch + 1 == kStretches ? rows : std::min(rows, 2 * first)) - first);
}

double PassCosts::of(int rows) const {
  double cost = 1;
  for (int index = 0; index < kStretches; ++index) cost += stretches_[index].slope * overlap(index, rows);
  return cost;
}

void PassCosts::record(int rows, double seconds) {
  if (int& passes = warmed_[rows]; passes < warm_ups_) {
    ++passes;
    return;
  }
  if (!(seconds > 0)) return;
  if (last_rows_ > 0 && rows != last_rows_) compare(rows, seconds);
  if (last_rows_ == 0) {
    unit_seconds_ = seconds / of(rows);
  } else {
    blend(unit_seconds_, seconds / of(rows), 0.6);
  }
  last_rows_ = rows;
  for (Stretch& stretch : stretches_) {
    stretch.slope -= kForgiveness * std::max(0.0, stretch.slope - row_cost_);
    stretch.variance += kForgiveness * (first_variance(row_cost_) - stretch.variance);
  }
}

/// A Kalman filter on the slopes, which observes the logarithm of this pass's time over the last one's.
void PassCosts::compare(int rows, double seconds) {
  const double cost = of(rows);
  const double last_cost = of(last_rows_);
  std::array<double, kStretches> gradient{};
  double variance = kNoise * kNoise;
  for (int index = 0; index < kStretches; ++index) {
    gradient[index] = overlap(index, rows) / cost - overlap(index, last_rows_) / last_cost;
    variance += stretches_[index].variance * gradient[index] * gradient[index];
  }
  const double most = 2 * std::sqrt(variance);
  const double surprise = std::clamp(std::log(seconds / (unit_seconds_ * cost)), -most, most);
  for (int index = 0; index < kStretches; ++index) {
    Stretch& stretch = stretches_[index];
    const double gain = stretch.variance * gradient[index] / variance;
    stretch.slope = std::clamp(stretch.slope + gain * surprise, 0.002, 2.0);
    stretch.variance *= 1 - gain * gradient[index];
  }
}

void DrafterCost::record(double share) { blend(share_, share, 0.3); }

void DrafterCost::rest() { share_ -= kForgiveness * std::max(0.0, share_ - guess_); }

}  // namespace impasto
