#include "models/media_pass.hpp"

#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include <gtest/gtest.h>

namespace impasto {
namespace {

TEST(GroupAttention, AveragesEachGroupWhateverTheScratchHeld) {
  constexpr int kCols = 12;
  constexpr std::array kGroups{67, 0, 5};
  constexpr int kRows = 72;
  const auto backend = make_cpu_backend({.dtype = DType::f32, .threads = 1});
  Pass pass(*backend);
  begin_without_tokens(pass);
  const std::vector<float> nans(1 << 16, std::numeric_limits<float>::quiet_NaN());
  map(pass, {.in = table(pass, nans, 1024)});
  backend->run(pass.program(), {});

  std::vector<float> row_numbers;
  for (int row = 0; row < kRows; ++row) row_numbers.insert(row_numbers.end(), kCols, static_cast<float>(row));
  begin_without_tokens(pass);
  const GroupAttention attend(pass, kGroups, {.count = 2, .size = kCols / 2});
  const Tensor values = table(pass, row_numbers, kCols);
  const Tensor out = attend(pass, map(pass, {.in = values, .scale = 0}), map(pass, {.in = values}), values, 1);
  backend->run(pass.program(), {});
  for (int row = 0; row < kRows; ++row) EXPECT_NEAR(out.row<float>(row)[kCols - 1], row < 67 ? 33 : 69, 1e-3) << row;
}

TEST(Turns, HoldEveryAngleThoughSomeRepeat) {
  const auto backend = make_cpu_backend({.threads = 1});
  Pass pass(*backend);
  begin_without_tokens(pass);
  const auto angle_of = [](int row, int pair) { return pair == 0 ? row - row % 3 : 0.5 * row; };
  const Turns turns = make_turns(pass, 7, 4, 1, angle_of);
  backend->run(pass.program(), {});
  for (int row = 0; row < 7; ++row) {
    for (int pair = 0; pair < 2; ++pair) {
      EXPECT_NEAR(turns.cosines.row<float>(row)[pair], std::cos(angle_of(row, pair)), 1e-7);
      EXPECT_NEAR(turns.sines.row<float>(row)[pair], std::sin(angle_of(row, pair)), 1e-7);
    }
  }
}

}  // namespace
}  // namespace impasto
