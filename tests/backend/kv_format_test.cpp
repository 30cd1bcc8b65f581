#include "backend/kv_format.hpp"

#include <array>
#include <cmath>
#include <vector>

#include <gtest/gtest.h>

#include "backend/kv_layout.hpp"
#include "backend/kv_turboquant.hpp"
#include "backend/reference/random_stream.hpp"
#include "support/errors.hpp"

namespace impasto {
namespace {

using test::refuses;

TEST(KvFormat, AFractionOrTheSchemeSelectsTurboQuant) {
  EXPECT_EQ(KvFormat::from_options({}, "", 64), KvFormat{});
  EXPECT_EQ(KvFormat::from_options(4, "", 32), KvFormat::uniform(4, 32));
  EXPECT_EQ(KvFormat::from_options(3.5F, "uniform", 64), KvFormat::turboquant(3, 4));
  EXPECT_EQ(KvFormat::from_options(7, "turboquant", 64), KvFormat::turboquant(7, 7));
  EXPECT_EQ(name_of(KvFormat::turboquant(3, 4)), "3.5-bit TurboQuant");
  EXPECT_EQ(name_of(KvFormat::uniform(8, 64)), "8-bit in groups of 64");
}

TEST(KvFormat, RefusesWhatNoPageCanHold) {
  for (const float bits : {0.5F, 3.3F, 8.5F, NAN}) {
    EXPECT_TRUE(refuses([&] { KvFormat::from_options(bits, "", 64); }, {"kv_bits", "multiple of 0.5"}));
  }
  EXPECT_TRUE(refuses([] { KvFormat::from_options(7, "", 64); }, {"not 7", "turboquant"}));
  EXPECT_TRUE(refuses([] { KvFormat::from_options(4, "", 24); }, {"kv_group_size", "not 24"}));
  EXPECT_TRUE(refuses([] { KvFormat::from_options(4, "polar", 64); }, {"kv_quant_scheme", "polar"}));
  EXPECT_TRUE(refuses([] { KvFormat::from_options({}, "turboquant", 64); }, {"needs kv_bits"}));
  EXPECT_TRUE(refuses([] { KvFormat::uniform(4, 64).check_head_size(96); }, {"head size of 96", "try 32"}));
  EXPECT_TRUE(refuses([] { KvFormat::uniform(4, 64).check_head_size(72); }, {"72", "turboquant"}));
}

TEST(KvFormat, ThreeAndAHalfBitsTakeUnderAQuarterOfBFloat16) {
  const KvPacking packing = KvPacking::of(KvFormat::from_options(3.5F, "", 64), 1, false);
  for (const int size : {64, 128, 256}) {
    EXPECT_LE(4 * packed_page_bytes(packing, 1, 8, size, DType::bf16), page_layer_bytes(8, size, DType::bf16)) << size;
  }
}

TEST(KvFormat, OnlyTurboQuantLeavesTheLastLayerPlain) {
  const KvFormat turboquant = KvFormat::turboquant(3, 4);
  EXPECT_EQ(KvPacking::of(KvFormat::uniform(4, 64), 3, true).packed_layers, 3);
  EXPECT_EQ(KvPacking::of(turboquant, 3, false).packed_layers, 3);
  EXPECT_EQ(KvPacking::of(turboquant, 1, true), KvPacking{});
  EXPECT_EQ(packed_page_bytes(KvPacking::of(turboquant, 3, true), 3, 1, 128, DType::f16), kPageSlots * (2 * 116 + 512));
}

/// Of random vectors, as a share of their squared length.
double mean_squared_error(int size, int bits) {
  constexpr int kVectors = 400;
  const TurboQuant& turboquant = TurboQuant::of(KvSide::keys, size, bits);
  test::RandomStream random(bits);
  std::vector<uint8_t> codes(size);
  double sum = 0;
  for (int i = 0; i < kVectors; ++i) {
    const std::vector<float> original = random.normals(size, 3);
    std::vector<float> vector = original;
    const float length = f16_to_float(turboquant.encode(vector.data(), codes.data()));
    for (int j = 0; j < size; ++j) vector[j] = length * turboquant.levels()[codes[j]];
    turboquant.rotate_back(vector.data());
    for (int j = 0; j < size; ++j) sum += std::pow((vector[j] - original[j]) / length, 2);
  }
  return sum / kVectors;
}

// The figures are those of mlx-vlm's routine for a size of 128.

TEST(TurboQuant, HasThePublishedLevels) {
  const std::array<std::vector<double>, 4> positive_halves{{{.0707},
                                                            {.0399, .1330},
                                                            {.0215, .0664, .1180, .1882},
                                                            {.0110, .0334, .0567, .0815, .1088, .1402, .1793, .2363}}};
  for (int bits = 1; bits <= 4; ++bits) {
    const std::vector<float> levels = turboquant_levels(128, bits);
    const std::vector<double>& expected = positive_halves[bits - 1];
    ASSERT_EQ(levels.size(), 2 * expected.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_NEAR(levels[expected.size() + i], expected[i], 1e-4) << bits << " bits";
    }
  }
}

TEST(TurboQuant, HasThePublishedErrorsWithEitherRotation) {
  constexpr std::array kErrors{.361, .116, .034, .0093};
  for (int bits = 1; bits <= 4; ++bits) {
    for (const int size : {128, 120}) {
      EXPECT_NEAR(mean_squared_error(size, bits) / kErrors[bits - 1], 1, 0.03) << bits << " bits, size " << size;
    }
  }
}

}  // namespace
}  // namespace impasto
