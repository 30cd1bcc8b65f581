#pragma once

#include <memory>
#include <span>

#include "backend/cpu/host_matrix.hpp"
#include "backend/cpu/workers.hpp"

namespace impasto::cpu {

/// Makes matrices. Parts that integer products can take are repacked as panels; the rest stay where and as they are.
class MatrixStore {
 public:
  MatrixStore(Workers& workers, bool may_use_integers)
      : workers_(workers), uses_integers_(may_use_integers && workers.kernels().integer != nullptr) {}

  std::unique_ptr<Matrix> load(std::span<const WeightRows> parts, const MatrixOptions& options);
  std::unique_ptr<Matrix> make_random(int rows, int cols, const WeightFormat& format, const MatrixOptions& options,
                                      float deviation, uint64_t seed);

 private:
  InputForm input_form(const WeightFormat& format, const MatrixOptions& options) const;

  Workers& workers_;
  bool uses_integers_;
  Slabs slabs_;
};

}  // namespace impasto::cpu
