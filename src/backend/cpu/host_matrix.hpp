#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backend/backend.hpp"
#include "backend/cpu/workers.hpp"

namespace impasto::cpu {

/// A stack of tensors, each used where it lies and as it is stored.
class HostMatrix final : public Matrix {
 public:
  /// `storage`, if any, is the memory that the parts lie in.
  explicit HostMatrix(std::span<const Tensor> parts, Buffer storage = {});

  static const HostMatrix& of(const Matrix* matrix) { return static_cast<const HostMatrix&>(*matrix); }

  bool borrows_parts() const override { return !storage_; }

  /// Up to `count` rows from `first`: fewer where the part that holds them ends.
  Weights rows_from(int first, int count) const;

  /// Calls visit(weights, offset) for each stored run of the `count` rows from `first`.
  template <typename Visit>
  void for_each_run(int first, int count, const Visit& visit) const {
    for (int offset = 0; offset < count;) {
      const Weights weights = rows_from(first + offset, count - offset);
      visit(weights, offset);
      offset += weights.rows;
    }
  }

 private:
  std::vector<Tensor> parts_;
  std::vector<int> ends_;  ///< The row after each part's last.
  Buffer storage_;
};

std::unique_ptr<Matrix> make_random_matrix(Workers& workers, int rows, int cols, DType dtype, float deviation,
                                           uint64_t seed);

}  // namespace impasto::cpu
