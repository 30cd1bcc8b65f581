#pragma once

#include <span>
#include <variant>
#include <vector>

#include "backend/backend.hpp"
#include "backend/cpu/integer/panels.hpp"

namespace impasto::cpu {

/// What a product needs done to its input rows.
struct InputForm {
  Scheme rounding = Scheme::plain;  ///< For round_input, unless plain.
  int step = 0;                     ///< Unless 0, they become integers with a scale for each this many.

  bool operator==(const InputForm&) const = default;
};

/// Consecutive rows of a matrix in one format.
struct MatrixRun {
  std::variant<WeightRows, Panels> weights;
  InputForm input;

  int rows() const;
  MatrixRun slice(int first, int count) const;
  /// Elements [first, first + count) of a row. `first` is a multiple of kMostLanes.
  void decode(const Kernels& kernels, int row, int first, int count, float* out) const;
};

/// A stack of parts.
class HostMatrix final : public Matrix {
 public:
  /// Those parts that are not borrowed lie in `storage`.
  HostMatrix(int cols, std::vector<MatrixRun> parts, bool borrows_parts, Buffer storage = {});

  static const HostMatrix& of(const Matrix* matrix) { return static_cast<const HostMatrix&>(*matrix); }

  bool borrows_parts() const override { return borrows_parts_; }

  /// The forms that its parts need, each once.
  std::span<const InputForm> input_forms() const { return input_forms_; }

  /// Up to `count` rows from `first`: fewer where the part that holds them ends.
  MatrixRun rows_from(int first, int count) const;

  /// Calls visit(run, offset) for each stored run of the `count` rows from `first`.
  template <typename Visit>
  void for_each_run(int first, int count, const Visit& visit) const {
    for (int offset = 0; offset < count;) {
      const MatrixRun run = rows_from(first + offset, count - offset);
      visit(run, offset);
      offset += run.rows();
    }
  }

 private:
  std::vector<MatrixRun> parts_;
  std::vector<int> ends_;  ///< The row after each part's last.
  std::vector<InputForm> input_forms_;
  bool borrows_parts_;
  Buffer storage_;
};

}  // namespace impasto::cpu
