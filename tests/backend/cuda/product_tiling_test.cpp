#include "backend/cuda/hopper/product_tiling.hpp"

#include <algorithm>

#include <gtest/gtest.h>

namespace impasto::cuda {
namespace {

constexpr int kProcessors = 132;

int tiles_of(const ProductShape& shape, const Tiling& tiling) {
  const auto parts = [](int whole, int part) { return (whole + part - 1) / part; };
  return parts(shape.weight_rows, tiling.weight_rows) * parts(shape.input_rows, tiling.input_rows) * tiling.splits;
}

void expect_runnable(const ProductShape& shape) {
  const Tiling tiling = choose_tiling(shape, kProcessors);
  EXPECT_EQ(std::ranges::count(kTileInputRows, tiling.input_rows), 1);
  EXPECT_LE(tiling.input_rows, 2 * tiling.weight_rows);   // Each needs a thread that multiplies.
  EXPECT_LT((tiling.splits - 1) * 128, shape.row_bytes);  // No split is empty.
  EXPECT_TRUE(tiling.splits == 1 || shape.summing != Summing::impossible);
}

TEST(ProductTiling, IsAlwaysOneThatTheKernelCanRun) {
  for (const int input_rows : {9, 33, 256, 272, 4096}) {
    for (const int weight_rows : {8, 128, 2816, 262144}) {
      for (const int row_bytes : {16, 144, 704, 28672}) {
        expect_runnable({input_rows, weight_rows, row_bytes, Summing::impossible});
        expect_runnable({input_rows, weight_rows, row_bytes, Summing::by_next_kernel});
      }
    }
  }
}

TEST(ProductTiling, FillsTheChipOnceWithTheProductsOfAStep) {
  for (const ProductShape shape : {ProductShape{256, 8192, 2816}, ProductShape{272, 8192, 5632},
                                   ProductShape{256, 2816, 8192, Summing::by_next_kernel},
                                   ProductShape{32, 2048, 12288, Summing::by_next_kernel}}) {
    const int tiles = tiles_of(shape, choose_tiling(shape, kProcessors));
    EXPECT_GT(tiles, kProcessors * 3 / 4);
    EXPECT_LE(tiles, kProcessors);
  }
}

}  // namespace
}  // namespace impasto::cuda
