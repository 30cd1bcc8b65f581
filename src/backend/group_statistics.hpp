#pragma once

#include <algorithm>

namespace impasto {

/// The mean and variance of a GroupNormOp's group, from float32 sums over parts of its columns. Those are taken about a
/// value of the column itself, so that a mean far from zero does not drown the variance.
struct GroupStatistics {
  double count = 0;
  double sum = 0;
  double squares = 0;

  /// A column's `rows` values lie at distances from `pivot` that have this sum, and this sum of squares.
  constexpr void add(double rows, double pivot, double of_distances, double of_squares) {
    count += rows;
    sum += of_distances + rows * pivot;
    squares += of_squares + pivot * (2 * of_distances + rows * pivot);
  }

  constexpr float mean() const { return static_cast<float>(sum / count); }
  constexpr float variance() const { return static_cast<float>(std::max(squares - sum * sum / count, 0.0) / count); }
};

}  // namespace impasto
