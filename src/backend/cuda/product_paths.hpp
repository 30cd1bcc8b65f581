#pragma once

#include <cstdint>
#include <optional>

#include "backend/cuda/factor.hpp"
#include "backend/cuda/operations.hpp"
#include "backend/program.hpp"

// Which kernels do a product.

namespace impasto::cuda {

enum class ProductPath : uint8_t {
  alone,  ///< enqueue() does all of it.
  blas,   ///< enqueue() does it from a prepared input.
  tiles,  ///< Hopper's kernels do it from a prepared input.
};

ProductPath path_of(const Context& context, const LinearOp& op);
ProductPath path_of(const Context& context, const ExpertsOp& op);

/// Whether enqueue() does it with multiply_large().
bool suits_large_tiles(const Context& context, const LinearOp& op);

/// What a prepared input is made from.
struct ProductInput {
  Tensor in;
  Norm norm;
  bool is_fp8 = false;
};

/// Absent for an operation that takes no prepared input.
std::optional<ProductInput> input_of(const Context& context, const Op& op);

/// Of a matrix whose product takes a prepared input.
Factor factor_of(const Matrix* matrix);

}  // namespace impasto::cuda
