#pragma once

#include <functional>
#include <span>

#include "backend/program.hpp"

namespace impasto::cuda {

/// Whether the spans of memory from each tensor's first element to its last have a byte in common.
inline bool overlap(const Tensor& a, const Tensor& b) {
  if (a.elements() == 0 || b.elements() == 0) return false;
  return std::less{}(a.data, b.at(b.rows - 1, b.cols)) && std::less{}(b.data, a.at(a.rows - 1, a.cols));
}

// These know the operations that layers are made of. Of any other they assume the worst.

bool may_write(const Op& op, const Tensor& tensor);
bool are_independent(const Op& a, const Op& b);
/// Whether one of the next few operations replaces the whole tensor before any has read it.
bool is_overwritten(const Tensor& tensor, std::span<const Op> next);

}  // namespace impasto::cuda
