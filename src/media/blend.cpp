#include "media/blend.hpp"

#include <algorithm>

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "media/blend.cpp"

// clang-format off
#include "backend/cpu/simd/targets.hpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace impasto::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

void blend(const uint8_t* first, size_t stride, std::span<const int32_t> weights, int shift, std::span<uint8_t> out) {
  const hn::ScalableTag<int32_t> words;
  const hn::Rebind<uint8_t, decltype(words)> bytes;
  const size_t lanes = hn::Lanes(words);
  const int32_t half = 1 << (shift - 1);
  size_t i = 0;
  for (; i + 2 * lanes <= out.size(); i += 2 * lanes) {
    auto left = hn::Set(words, half);
    auto right = left;
    for (size_t t = 0; t < weights.size(); ++t) {
      const uint8_t* line = first + t * stride + i;
      const auto weight = hn::Set(words, weights[t]);
      left = hn::Add(left, hn::Mul(weight, hn::PromoteTo(words, hn::LoadU(bytes, line))));
      right = hn::Add(right, hn::Mul(weight, hn::PromoteTo(words, hn::LoadU(bytes, line + lanes))));
    }
    hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRightSame(left, shift)), bytes, &out[i]);
    hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRightSame(right, shift)), bytes, &out[i + lanes]);
  }
  for (; i < out.size(); ++i) {
    int32_t sum = half;
    for (size_t t = 0; t < weights.size(); ++t) sum += weights[t] * first[t * stride + i];
    out[i] = static_cast<uint8_t>(std::clamp(sum >> shift, 0, 255));
  }
}

}  // namespace
}  // namespace impasto::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace impasto {

HWY_EXPORT(blend);

void blend_lines(const uint8_t* first, size_t stride, std::span<const int32_t> weights, int shift,
                 std::span<uint8_t> out) {
  HWY_DYNAMIC_DISPATCH(blend)(first, stride, weights, shift, out);
}

}  // namespace impasto
#endif
