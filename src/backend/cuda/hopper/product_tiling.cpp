#include "backend/cuda/hopper/product_tiling.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>

#include "backend/cuda/device.hpp"
#include "backend/cuda/hopper/tensor_map.hpp"

namespace impasto::cuda {
namespace {

constexpr int kMostSplits = 8;

// In a processor's cycles.
constexpr double kBytesPerCycle = 48;     // From L2 to one processor.
constexpr double kProductsPerCycle = 32;  // Of a weight row and an input row, over one step.
constexpr double kResultsPerCycle = 10;   // That one processor finishes.
constexpr double kSummedPerCycle = 600;   // Results that the whole chip adds up.
constexpr double kCyclesPerSplit = 500;
constexpr double kKernelCycles = 4500;

double cycles_of(const ProductShape& shape, const Tiling& tiling, int processors) {
  const int64_t tiles = int64_t{ceil_div(shape.weight_rows, tiling.weight_rows)} *
                        ceil_div(shape.input_rows, tiling.input_rows) * tiling.splits;
  const int steps = ceil_div(ceil_div(shape.row_bytes, kTileRowBytes), tiling.splits);
  const double results = tiling.weight_rows * tiling.input_rows;
  const double step =
      std::max(results / kProductsPerCycle, (tiling.weight_rows + tiling.input_rows) * kTileRowBytes / kBytesPerCycle);
  const double cycles =
      static_cast<double>(ceil_div<int64_t>(tiles, processors)) * (steps * step + results / kResultsPerCycle);
  if (tiling.splits == 1) return cycles;
  return cycles + (kCyclesPerSplit + 1.0 * shape.input_rows * shape.weight_rows / kSummedPerCycle) * tiling.splits +
         (shape.summing == Summing::by_own_kernel ? kKernelCycles : 0);
}

}  // namespace

Tiling choose_tiling(const ProductShape& shape, int processors) {
  const int steps = ceil_div(shape.row_bytes, kTileRowBytes);
  const int most_splits = shape.summing == Summing::impossible ? 1 : std::clamp(steps / 2, 1, kMostSplits);
  Tiling best;
  double least = std::numeric_limits<double>::infinity();
  for (int splits = 1; splits <= most_splits; ++splits) {
    for (const int weight_rows : {128, 64}) {
      for (const int input_rows : kTileInputRows) {
        const Tiling tiling{weight_rows, input_rows, splits};
        const double cycles = cycles_of(shape, tiling, processors);
        if (input_rows > 2 * weight_rows || cycles >= least) continue;
        least = cycles;
        best = tiling;
      }
    }
  }
  return best;
}

}  // namespace impasto::cuda
