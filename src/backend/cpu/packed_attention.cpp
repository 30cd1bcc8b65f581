#include "backend/cpu/packed_layer.hpp"

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/packed_attention.cpp"

// clang-format off
#include "backend/cpu/simd/targets.hpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd/vectors.hpp"
#include "backend/cpu/simd/formats.hpp"
#include "backend/cpu/simd/tiles.hpp"
#include "backend/cpu/simd/flash_attention.hpp"
#include "backend/cpu/simd/packed_attention.hpp"
// clang-format on

#if HWY_ONCE
namespace impasto::cpu {
namespace {

/// The target that `kernels` were compiled for is told by the width of its vectors. A panel is two of them.
auto packed_attention_for([[maybe_unused]] const Kernels& kernels) {
#if HWY_TARGETS & HWY_AVX3
  if (kernels.panel_rows == 2 * N_AVX3::kLanes) return N_AVX3::attend_packed;
#endif
#if HWY_TARGETS & HWY_AVX2
  if (kernels.panel_rows == 2 * N_AVX2::kLanes) return N_AVX2::attend_packed;
#endif
  return HWY_STATIC_DISPATCH(attend_packed);
}

}  // namespace

void attend_packed(const Kernels& kernels, const QueryBlock& block, const PackedHead& head) {
  packed_attention_for(kernels)(kernels, block, head);
}

}  // namespace impasto::cpu
#endif
