#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/weight_files.hpp"
#include "engine/weight_plan.hpp"

namespace impasto {

struct MlxTensor {
  std::string name;
  std::string type;
  std::vector<int64_t> shape;
  size_t bytes = 0;
};

/// One module of a converted checkpoint: a matrix to encode, or else a tensor to copy.
struct MlxEntry {
  struct Piece {
    std::string_view tensor;
    WeightRows rows;
  };

  std::string name;  ///< Of its first tensor.
  std::vector<int64_t> shape;
  WeightFormat format;
  std::vector<Piece> pieces;  ///< The matrix's rows, in order.
  const SafetensorsEntry* copy = nullptr;

  int rows() const;
  size_t bytes() const;
  /// Codes, scales and biases, in the order in which PackedRows holds them.
  std::vector<MlxTensor> tensors() const;
};

/// A checkpoint's tensors under the names that mlx-vlm's converter gives them, or mlx-lm's for a text model.
std::vector<MlxEntry> lay_out_for_mlx(const WeightFiles& files, const WeightPlan& plan);

}  // namespace impasto
