#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backend/backend.hpp"
#include "backend/cpu/workers.hpp"

namespace impasto::cpu {

/// What a product needs done to its input rows.
struct InputForm {
  Scheme rounding = Scheme::plain;  ///< For round_input, unless plain.

  bool operator==(const InputForm&) const = default;
};

/// A stack of parts, each used where it lies and as it is stored.
class HostMatrix final : public Matrix {
 public:
  struct Part {
    WeightRows weights;
    InputForm input;
  };

  /// `storage`, if any, is the memory that the parts lie in.
  explicit HostMatrix(std::vector<Part> parts, Buffer storage = {});

  static const HostMatrix& of(const Matrix* matrix) { return static_cast<const HostMatrix&>(*matrix); }

  bool borrows_parts() const override { return !storage_; }

  /// The forms that its parts need, each once.
  std::span<const InputForm> input_forms() const { return input_forms_; }

  /// Up to `count` rows from `first`: fewer where the part that holds them ends.
  Part rows_from(int first, int count) const;

  /// Calls visit(part, offset) for each stored run of the `count` rows from `first`.
  template <typename Visit>
  void for_each_run(int first, int count, const Visit& visit) const {
    for (int offset = 0; offset < count;) {
      const Part run = rows_from(first + offset, count - offset);
      visit(run, offset);
      offset += run.weights.rows;
    }
  }

 private:
  std::vector<Part> parts_;
  std::vector<int> ends_;  ///< The row after each part's last.
  std::vector<InputForm> input_forms_;
  Buffer storage_;
};

InputForm input_form(const WeightFormat& format, const MatrixOptions& options);

std::unique_ptr<Matrix> make_random_matrix(Workers& workers, int rows, int cols, const WeightFormat& format,
                                           const MatrixOptions& options, float deviation, uint64_t seed);

}  // namespace impasto::cpu
