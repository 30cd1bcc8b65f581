#pragma once

#include <cstdint>
#include <span>

#include "core/dtype.hpp"

namespace impasto {

/// Sets each of `count` logits in host memory to minus infinity unless bit `t % 32` of word `t / 32` is set. Tokens
/// beyond a short mask are forbidden, and surplus bits are ignored.
void apply_bitmask(std::span<const uint32_t> words, void* logits, DType dtype, int count);

}  // namespace impasto
