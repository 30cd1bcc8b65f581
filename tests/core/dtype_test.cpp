#include "core/dtype.hpp"

#include <array>
#include <cmath>
#include <limits>

#include <gtest/gtest.h>

#include "core/tensor.hpp"

namespace impasto {
namespace {

constexpr uint16_t kSign = 0x8000;

struct Format {
  const char* name;
  int fraction_bits;
  float (*widen)(uint16_t);
  uint16_t (*narrow)(float);
};

class HalfFormat : public testing::TestWithParam<Format> {
 protected:
  static uint16_t infinity() { return 0x7FFF >> GetParam().fraction_bits << GetParam().fraction_bits; }

  /// IEEE 754's definition. At the code of infinity it gives the number that would come next.
  static double value_of(int bits) {
    const int fraction_bits = GetParam().fraction_bits;
    const int bias = (1 << (14 - fraction_bits)) - 1;
    const int exponent = bits >> fraction_bits;
    const double fraction = std::ldexp(bits % (1 << fraction_bits), -fraction_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  }
};

TEST_P(HalfFormat, EveryFiniteCodeWidensExactlyAndComesBack) {
  const Format& format = GetParam();
  for (uint16_t bits = 0; bits < infinity(); ++bits) {
    ASSERT_EQ(format.widen(bits), value_of(bits)) << bits;
    ASSERT_EQ(format.widen(bits | kSign), -value_of(bits)) << bits;
    ASSERT_EQ(format.narrow(format.widen(bits)), bits);
    ASSERT_EQ(format.narrow(format.widen(bits | kSign)), bits | kSign);
  }
}

TEST_P(HalfFormat, EveryMidpointRoundsToEvenAndItsNeighboursToNearest) {
  const Format& format = GetParam();
  for (int below = 0; below < infinity(); ++below) {
    const auto middle = static_cast<float>((value_of(below) + value_of(below + 1)) / 2);
    ASSERT_EQ(format.narrow(middle), below + below % 2);
    ASSERT_EQ(format.narrow(-middle), (below + below % 2) | kSign);
    ASSERT_EQ(format.narrow(std::nextafter(middle, 0.0F)), below);
    ASSERT_EQ(format.narrow(std::nextafter(middle, 2 * middle)), below + 1);
  }
}

TEST_P(HalfFormat, KeepsInfinitiesAndNans) {
  const Format& format = GetParam();
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  EXPECT_EQ(format.widen(infinity()), kInfinity);
  EXPECT_EQ(format.widen(format.narrow(-kInfinity)), -kInfinity);
  EXPECT_EQ(format.narrow(std::numeric_limits<float>::max()), infinity());
  for (uint16_t bits = infinity() + 1; bits < kSign; ++bits) ASSERT_TRUE(std::isnan(format.widen(bits))) << bits;
  for (const uint32_t nan : {0x7F800001U, 0x7FC00000U, 0x7FFFFFFFU, 0xFFFFFFFFU}) {
    EXPECT_TRUE(std::isnan(format.widen(format.narrow(std::bit_cast<float>(nan))))) << nan;
  }
}

INSTANTIATE_TEST_SUITE_P(, HalfFormat,
                         testing::Values(Format{"f16", 10, f16_to_float, float_to_f16},
                                         Format{"bf16", 7, bf16_to_float, float_to_bf16}),
                         [](const auto& format) { return format.param.name; });

TEST(Floats, PassThroughUnalignedMemoryOfEveryType) {
  const std::array<float, 3> values{-3, 0, 96};
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::i32}) {
    std::array<uint8_t, 16> bytes{};
    bytes.fill(0xAA);
    write_floats(values, dtype, &bytes[1]);
    std::array<float, 3> read{};
    read_floats(&bytes[1], dtype, read);
    EXPECT_EQ(read, values) << name_of(dtype);
    EXPECT_EQ(bytes[0], 0xAA);
    EXPECT_EQ(bytes[1 + values.size() * size_of(dtype)], 0xAA);
  }
}

TEST(Tensor, SlicesKeepTheStride) {
  std::array<uint16_t, 20> data{};
  const Tensor slice = Tensor::dense(data.data(), DType::bf16, 4, 5).row_slice(1, 2).col_slice(2, 3);
  EXPECT_EQ(slice, (Tensor{&data[7], DType::bf16, 2, 3, 5}));
  EXPECT_EQ(slice.at(1, 2), &data[14]);
  EXPECT_EQ(slice.row_bytes(), 6);
  EXPECT_FALSE(Tensor{});
}

}  // namespace
}  // namespace impasto
