#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace impasto {

/// out[i] = the sum over t of weights[t] * first[t * stride + i], over 2^shift, rounded and clamped to a byte.
void blend_lines(const uint8_t* first, size_t stride, std::span<const int32_t> weights, int shift,
                 std::span<uint8_t> out);

}  // namespace impasto
