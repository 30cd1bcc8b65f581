// What the table's Gaussian operands and tolerances cannot show of packed weights.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include <gtest/gtest.h>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/reference/random_stream.hpp"

namespace impasto::cpu {
namespace {

constexpr int kOutputs = 67;
constexpr int kCols = 1280;  // More than a kernel takes at once.

std::vector<WeightFormat> integer_formats() {
  return {WeightFormat::affine(2, 32, DType::f16),
          WeightFormat::affine(3, 128, DType::bf16),
          WeightFormat::affine(4, 64, DType::bf16),
          WeightFormat::affine(4, 128, DType::f32),
          WeightFormat::affine(5, 32, DType::f32),
          WeightFormat::affine(5, 64, DType::f16),
          WeightFormat::affine(6, 32, DType::bf16),
          WeightFormat::affine(8, 64, DType::bf16),
          WeightFormat::mxfp4(),
          WeightFormat::nvfp4()};
}

/// Ordinary scales and biases, with codes that a test may overwrite.
struct Stored {
  explicit Stored(const WeightFormat& format)
      : codes(kOutputs * format.code_bytes(kCols)),
        scales(kOutputs * format.scale_bytes(kCols)),
        biases(kOutputs * format.bias_bytes(kCols)),
        rows{format,
             kOutputs,
             kCols,
             codes.data(),
             scales.data(),
             biases.data(),
             format.scheme == Scheme::nvfp4 ? 0.3F : 1} {
    test::RandomStream random(1);
    for (int row = 0; row < kOutputs; ++row) {
      encode_row(format, random.normals(kCols, 1), &codes[row * format.code_bytes(kCols)],
                 &scales[row * format.scale_bytes(kCols)], biases.data() + row * format.bias_bytes(kCols));
    }
  }

  std::vector<float> row(int index) const {
    std::vector<float> values(kCols);
    decode_row(rows, index, values);
    return values;
  }

  std::vector<std::byte> codes;
  std::vector<std::byte> scales;
  std::vector<std::byte> biases;
  WeightRows rows;
};

class PackedWeights : public testing::TestWithParam<const Kernels*> {
 protected:
  static std::unique_ptr<Backend> make(DType dtype) {
    return make_backend({.dtype = dtype, .threads = 2}, *GetParam());
  }

  std::unique_ptr<Matrix> load(const Stored& stored) { return backend_->load_matrix({&stored.rows, 1}, {}); }

  std::vector<float> multiply(const Matrix& matrix, std::vector<float> in) {
    const auto rows = static_cast<int>(in.size() / kCols);
    std::vector<float> out(static_cast<size_t>(rows) * kOutputs);
    const LinearOp op = {.in = Tensor::dense(in.data(), DType::f32, rows, kCols),
                         .weight = &matrix,
                         .out = Tensor::dense(out.data(), DType::f32, rows, kOutputs)};
    backend_->run({.ops = {op}}, {});
    return out;
  }

 private:
  std::unique_ptr<Backend> backend_ = make(DType::f16);
};

TEST_P(PackedWeights, EveryCodeDecodesExactly) {
  std::vector<WeightFormat> formats = integer_formats();
  formats.insert(formats.end(),
                 {WeightFormat::mxfp8(), WeightFormat::fp8(DType::bf16), WeightFormat::fp8(DType::f32, 20)});
  const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  for (const WeightFormat& format : formats) {
    Stored stored(format);
    test::RandomStream random(2);
    for (std::byte& code : stored.codes) code = static_cast<std::byte>(random.below(256));
    for (const DType dtype : {DType::f32, DType::f16}) {
      const auto backend = make(dtype);
      const auto table = backend->load_matrix({&stored.rows, 1}, {.is_table = true});
      std::vector<float> out(kCols);
      for (int id = 0; id < kOutputs; id += 3) {
        const EmbedOp op = {table.get(), Tensor::dense(&id, DType::i32, 1, 1), 1,
                            Tensor::dense(out.data(), DType::f32, 1, kCols)};
        backend->run({.ops = {op}}, {});
        ASSERT_TRUE(std::ranges::equal(out, stored.row(id), same)) << name_of(format) << ", row " << id;
      }
    }
  }
}

TEST_P(PackedWeights, TheGreatestCodesAndInputsDoNotOverflow) {
  for (const WeightFormat& format : integer_formats()) {
    Stored stored(format);
    std::ranges::fill(stored.codes, format.scheme == Scheme::affine ? std::byte{0xFF} : std::byte{0x77});
    const auto matrix = load(stored);
    for (const int rows : {1, 2, 19}) {
      for (const float x : {3.0F, -3.0F}) {
        const std::vector<float> out = multiply(*matrix, std::vector<float>(static_cast<size_t>(rows) * kCols, x));
        for (int col = 0; col < kOutputs; col += 11) {
          const std::vector<float> weights = stored.row(col);
          const double expected = x * std::accumulate(weights.begin(), weights.end(), 0.0);
          // Every input is off by the same share, at most half of one of 63.5 steps.
          ASSERT_NEAR(out[(rows - 1) * kOutputs + col], expected, std::abs(expected) / 126 + 0.05) << name_of(format);
        }
      }
    }
  }
}

TEST_P(PackedWeights, RowsOfZerosTinyNumbersAndNansStayWhatTheyAre) {
  const Stored stored(WeightFormat::affine(8, 64, DType::bf16));
  std::vector<float> in(size_t{4} * kCols);
  std::fill_n(&in[kCols], kCols, 1e-38F);
  in[2 * kCols + 77] = std::numeric_limits<float>::quiet_NaN();
  in[3 * kCols + 78] = std::numeric_limits<float>::infinity();
  const std::vector<float> out = multiply(*load(stored), in);
  for (int col = 0; col < kOutputs; ++col) {
    EXPECT_EQ(out[col], 0);
    EXPECT_LT(std::abs(out[kOutputs + col]), 1e-30);
    EXPECT_TRUE(std::isnan(out[2 * kOutputs + col]));
    EXPECT_FALSE(std::isfinite(out[3 * kOutputs + col]));
  }
}

TEST_P(PackedWeights, AnIntegerProductOfARowDoesNotDependOnItsBatch) {
  for (const WeightFormat& format : integer_formats()) {
    const Stored stored(format);
    const auto matrix = load(stored);
    ASSERT_EQ(matrix->borrows_parts(), GetParam()->integer == nullptr);
    ASSERT_TRUE(make(DType::f32)->load_matrix({&stored.rows, 1}, {})->borrows_parts());
    if (matrix->borrows_parts()) continue;
    const std::vector<float> in = test::RandomStream(3).normals(size_t{37} * kCols, 1);
    const std::vector<float> all = multiply(*matrix, in);
    for (const int rows : {1, 2, 3, 4, 7, 16}) {
      const std::vector<float> last = multiply(*matrix, {in.end() - rows * kCols, in.end()});
      EXPECT_TRUE(std::equal(last.rbegin(), last.rend(), all.rbegin())) << name_of(format) << ", " << rows << " rows";
    }
  }
}

std::string target_name(const testing::TestParamInfo<const Kernels*>& info) {
  std::string name = info.param->target;
  std::erase_if(name, [](char letter) { return letter == ' ' || letter == '-'; });
  return name;
}

INSTANTIATE_TEST_SUITE_P(, PackedWeights, testing::ValuesIn(supported_kernels()), target_name);

}  // namespace
}  // namespace impasto::cpu
