#pragma once

// What the kernels need, included before any instruction set's compiler options are in force.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstring>

#include <hwy/base.h>
#include <immintrin.h>

#include "backend/cpu/integer/kernels.hpp"
#include "backend/cpu/scales.hpp"
#include "backend/cpu/unroll.hpp"
