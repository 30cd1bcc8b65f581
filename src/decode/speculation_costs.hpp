#pragma once

#include <array>
#include <map>

namespace impasto {

/// How the time of a model's pass grows with its rows, as measured. It learns only from neighbouring passes of
/// different sizes, so a machine that slows down or a context that grows does not pass for the cost of rows.
class PassCosts {
 public:
  /// `row_cost` is the first guess at what each further row adds to a pass of one. The first `warm_ups` passes of each
  /// size are not heeded: a GPU spends them on recording a graph.
  explicit PassCosts(double row_cost, int warm_ups = 0);

  /// Takes a pass in which replies were written and no prompt was read.
  void record(int rows, double seconds);
  /// Says that the next pass may have little in common with the last.
  void interrupt() { last_rows_ = 0; }

  /// In passes of one row.
  double of(int rows) const;
  /// Of a pass of one row. 0 until a pass has been recorded.
  double unit_seconds() const { return unit_seconds_; }

 private:
  /// Stretch i runs from 2^i rows to twice as many, and the last has no end.
  struct Stretch {
    double slope;
    double variance;
  };

  static constexpr int kStretches = 9;

  static int overlap(int stretch, int rows);
  void compare(int rows, double seconds);

  double row_cost_;
  int warm_ups_;
  std::map<int, int> warmed_;  // by rows
  std::array<Stretch, kStretches> stretches_{};
  double unit_seconds_ = 0;
  int last_rows_ = 0;
};

/// What one pass of a drafter costs, in the model's passes of as many rows.
class DrafterCost {
 public:
  explicit DrafterCost(double guess) : guess_(guess), share_(guess) {}

  double share() const { return share_; }
  void record(double share);
  /// For a step without it. A drafter that was measured at a bad moment gets another chance in the end.
  void rest();

 private:
  double guess_;
  double share_;
};

}  // namespace impasto
