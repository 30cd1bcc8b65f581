#include "backend/cpu/kernels.hpp"

// Highway includes this file again for each target. The headers in simd/ have no guards for that reason.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels.cpp"

// clang-format off
#include "backend/cpu/simd/targets.hpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>

#include "backend/cpu/simd/vectors.hpp"
#include "backend/cpu/simd/formats.hpp"
#include "backend/cpu/simd/packed_formats.hpp"
#include "backend/cpu/simd/elementwise.hpp"
#include "backend/cpu/simd/tiles.hpp"
#include "backend/cpu/simd/products.hpp"
#include "backend/cpu/simd/flash_attention.hpp"
#include "backend/cpu/simd/vocabulary.hpp"
// clang-format on

namespace impasto::cpu::HWY_NAMESPACE {
namespace {

const Kernels* kernels() {
  static const Kernels table = {
      .target = kPortable ? "portable" : hwy::TargetName(HWY_TARGET),
      .panel_rows = kPanelRows,
      .few_rows = kFewRows,
      .decode = decode,
      .encode = encode,
      .normalize = normalize,
      .scale = scale,
      .add_scaled = add_scaled,
      .activate = activate,
      .gated_update = gated_update,
      .sum_of_squares = sum_of_squares,
      .rotate = rotate,
      .transpose = transpose,
      .multiply_few = multiply_few,
      .multiply_many = multiply_many,
      .multiply_add = multiply_add,
      .attend = attend,
      .soft_cap = soft_cap,
      .temper = temper,
      .exponentiate = exponentiate,
      .read_memory = read_memory,
  };
  return &table;
}

}  // namespace
}  // namespace impasto::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace impasto::cpu {

namespace {

std::vector<Kernels> find_kernels() {
  std::vector<Kernels> found;
#ifdef __x86_64__
  const auto add = [&](const Kernels* floats, const IntegerKernels& integer, const char* target) {
    found.push_back(*floats);
    found.back().integer = &integer;
    found.back().target = target;
  };
#if HWY_TARGETS & HWY_AVX3
  if ((hwy::SupportedTargets() & HWY_AVX3) != 0) {
    if (has_avx512_vnni()) {
      if (enable_amx()) add(N_AVX3::kernels(), kAmxKernels, "AMX");
      add(N_AVX3::kernels(), kAvx512VnniKernels, "AVX-512 VNNI");
    } else {
      add(N_AVX3::kernels(), kAvx2Kernels, "AVX-512");
    }
  }
#endif
#if HWY_TARGETS & HWY_AVX2
  if ((hwy::SupportedTargets() & HWY_AVX2) != 0) {
    if (has_avx_vnni()) add(N_AVX2::kernels(), kAvxVnniKernels, "AVX-VNNI");
    add(N_AVX2::kernels(), kAvx2Kernels, "AVX2");
  }
#endif
#endif
  // What the compiler may assume of every processor: NEON on Arm, and the portable code on x86.
  found.push_back(*HWY_STATIC_DISPATCH(kernels)());
  return found;
}

}  // namespace

std::vector<const Kernels*> supported_kernels() {
  static const std::vector<Kernels> kFound = find_kernels();
  std::vector<const Kernels*> supported;
  supported.reserve(kFound.size());
  for (const Kernels& kernels : kFound) supported.push_back(&kernels);
  return supported;
}

}  // namespace impasto::cpu
#endif
