#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "models/pass.hpp"

namespace impasto {

/// The rows of a batch that an update is for. DiffusionGemma's decoder takes the canvases and its encoder the rest.
enum class AdaptedRows : uint8_t { all, canvases, others };

/// A matrix whose updates stay apart from it, so that it stays packed. No back end knows it: a Pass has it record its
/// own products.
class AdaptedMatrix final : public Matrix {
 public:
  /// The updates of all its parts as one.
  struct Branch {
    AdaptedRows rows = AdaptedRows::all;
    const Matrix* down = nullptr;
    const Matrix* up = nullptr;
    Tensor scales;  ///< DoRA's, one for each output.
  };

  AdaptedMatrix(const Matrix& base, std::vector<Branch> branches)
      : Matrix(base.rows(), base.cols(), 0), base_(&base), branches_(std::move(branches)) {}

  /// Records what `op` stands for, whose weight this is.
  void multiply(Pass& pass, const LinearOp& op) const;

 private:
  const Matrix* base_;
  std::vector<Branch> branches_;
};

}  // namespace impasto
