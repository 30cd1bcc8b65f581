#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/integer/panels.hpp"

// Products of panels with inputs that are rounded to 8-bit integers. Highway has no operations for the instructions
// that make these fast, so each instruction set has a file of intrinsics here. A processor with none of them keeps its
// weights as they are stored, and multiplies floats.

namespace impasto::cpu {

/// The inputs that share a scale are a step. It is a group of the weights, or this much of one.
inline constexpr int kLongestStep = 64;

struct StepScale {
  float scale;
  float sum;  ///< Of the rounded inputs, which the weights' bias multiplies.
};

/// Each row is a code for each column, and then a StepScale for each step. It is shorter than the row of floats.
struct RoundedRows {
  Strided<const std::byte> data;
  int rows = 0;
  int step = 0;
};

struct IntegerKernels {
  /// A step's scale is its greatest magnitude over 127. With AVX2 it also covers the sums of neighbouring inputs.
  void (*round_row)(const float* in, int cols, int step, std::byte* out);
  /// out = in panels^T, for all lanes of the panels. It may read, and ignore, kSpareRows rows after the last.
  void (*multiply)(const RoundedRows& in, const Panels& panels, Rows out);
};

inline constexpr int kSpareRows = 15;
/// Kernels are fastest on a multiple of this many panels.
inline constexpr int kTilePanels = 3;

#ifdef __x86_64__
/// The row's greatest magnitude in each step becomes 127.
void round_row_fully(const float* in, int cols, int step, std::byte* out);

extern const IntegerKernels kAvx2Kernels;
extern const IntegerKernels kAvxVnniKernels;
extern const IntegerKernels kAvx512VnniKernels;
extern const IntegerKernels kAmxKernels;

bool has_avx_vnni();
bool has_avx512_vnni();
/// Also asks the system to let this process use the tiles.
bool enable_amx();
#endif

}  // namespace impasto::cpu
