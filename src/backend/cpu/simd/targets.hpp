#pragma once

// Chooses Highway's targets, and includes what the kernels need before any target's compiler options are in force.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

#include "backend/cpu/integer/kernels.hpp"
#include "backend/cpu/scales.hpp"
#include "backend/cpu/unroll.hpp"

// Each target is a whole compilation of the kernels, which also assume vectors of a size known when compiling.
#ifdef __x86_64__
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_EMU128 | HWY_SCALAR))
#else
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#define HWY_COMPILE_ONLY_STATIC
#endif
