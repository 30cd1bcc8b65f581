#include "backend/backend.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <numeric>
#include <tuple>

#include <gtest/gtest.h>

#include "backend/cases/cases.hpp"
#include "impasto/error.hpp"

namespace impasto::test {
namespace {

using Setting = std::tuple<std::string, DType>;

class BackendTest : public testing::TestWithParam<Setting> {
 public:
  static void TearDownTestSuite() { backends().clear(); }

 protected:
  void SetUp() override {
    const auto& [device, dtype] = GetParam();
    std::unique_ptr<Backend>& slot = backends()[GetParam()];
    if (slot) return;
    const BackendOptions options{.dtype = dtype, .stored = dtype};
    try {
      slot = device == "cpu" ? make_cpu_backend(options) : make_cuda_backend(options);
    } catch (const Error& error) {
      if (device == "cpu" || std::getenv("IMPASTO_REQUIRE_CUDA") != nullptr) FAIL() << error.what();
      GTEST_SKIP() << error.what();
    }
  }

  static Backend& backend() { return *backends().at(GetParam()); }
  static DType dtype() { return std::get<DType>(GetParam()); }

  static void check(std::string_view family) {
    const std::string faults = check_cases(backend(), dtype(), family);
    if (!faults.empty()) ADD_FAILURE() << faults;
  }

  template <typename T>
  static std::vector<T> download(const void* source, size_t count) {
    std::vector<T> values(count);
    backend().download(values.data(), source, count * sizeof(T));
    return values;
  }

 private:
  /// Shared between tests, because a GPU takes a while to start.
  static std::map<Setting, std::unique_ptr<Backend>>& backends() {
    static std::map<Setting, std::unique_ptr<Backend>> made;
    return made;
  }
};

TEST_P(BackendTest, Embed) { check("embed/"); }
TEST_P(BackendTest, CopyRows) { check("copy_rows/"); }
TEST_P(BackendTest, Norm) { check("norm/"); }
TEST_P(BackendTest, Combine) { check("combine/"); }
TEST_P(BackendTest, Linear) { check("linear/"); }
TEST_P(BackendTest, Mix) { check("mix/"); }
TEST_P(BackendTest, Attention) { check("attention/"); }
TEST_P(BackendTest, PackedPagesAndSinks) { check("kv/"); }
TEST_P(BackendTest, Route) { check("route/"); }
TEST_P(BackendTest, Experts) { check("experts/"); }
TEST_P(BackendTest, Summarize) { check("summarize/"); }
TEST_P(BackendTest, Map) { check("map/"); }
TEST_P(BackendTest, Rotate) { check("rotate/"); }
TEST_P(BackendTest, Convolve) { check("convolve/"); }
TEST_P(BackendTest, GroupNorm) { check("group_norm/"); }
TEST_P(BackendTest, LocalAttention) { check("local_attention/"); }
TEST_P(BackendTest, Views) { check("view/"); }
TEST_P(BackendTest, PackedWeights) { check("packed/"); }
TEST_P(BackendTest, Programs) { check("program/"); }

TEST_P(BackendTest, DrawsFollowTheFilteredDistribution) {
  constexpr int kRows = 4096;
  constexpr int kKept = 6;
  const std::vector<float> shares{9, 1, 4, 6, 0.5F, 3, 12, 2};
  constexpr double kKeptShares = 36;  // all but the two least
  std::vector<float> logits;
  Program program;
  for (uint32_t r = 0; r < kRows; ++r) {
    for (const float share : shares) logits.push_back(2 * std::log(share));
    program.draws.push_back(
        {.temperature = 2, .draw_temperature = 1, .filters = {.top_k = kKept}, .key = {7, r / 64, r % 64}});
  }
  Rig rig(backend(), dtype(), nullptr, 0);
  program.ops = {SummarizeOp{.logits = rig.updated("logits", DType::f32, kRows, logits)}};
  std::vector<RowSummary> summaries(kRows);
  backend().run(program, summaries);

  std::vector<int> counts(shares.size());
  for (const RowSummary& summary : summaries) ++counts.at(summary.draw.token);
  EXPECT_EQ(counts[1] + counts[4], 0);
  double chi_square = 0;
  for (const int token : {0, 2, 3, 5, 6, 7}) {
    const double expected = kRows * shares[token] / kKeptShares;
    chi_square += std::pow(counts[token] - expected, 2) / expected;
  }
  EXPECT_LT(chi_square, 20.5) << testing::PrintToString(counts);  // 5 degrees of freedom, p = 0.001
}

TEST_P(BackendTest, ProfilingRunsAndTimesEveryOperation) {
  Rig rig(backend(), dtype(), nullptr, 0);
  const std::vector<float> values{1, 2, 3};
  const Tensor x = rig.updated("x", DType::f32, 1, values);
  const CombineOp multiply{Combination::product, x, rig.input("factors", DType::f32, 1, values), x};
  const std::vector<double> seconds = backend().profile({.ops = {multiply, multiply}}, {});
  ASSERT_EQ(seconds.size(), 2);
  EXPECT_GE(std::ranges::min(seconds), 0);
  EXPECT_EQ(download<float>(x.data, 3), (std::vector<float>{1, 8, 27}));
}

TEST_P(BackendTest, RandomMatricesHaveTheAskedDeviation) {
  constexpr int kRows = 101;
  constexpr int kCols = 203;
  const auto matrix = backend().random_matrix(kRows, kCols, WeightFormat::plain(dtype()), {.is_table = true}, 0.5F, 3);
  EXPECT_GE(matrix->bytes(), size_of(backend().matrix_dtype(dtype())) * kRows * kCols);
  Rig rig(backend(), dtype(), nullptr, 0);
  const EmbedOp op{matrix.get(), rig.indices("ids", rig.random().permutation(kRows)), 1,
                   rig.output("out", DType::f32, kRows, kCols)};
  backend().run({.ops = {op}}, {});
  const auto values = download<float>(op.out.data, op.out.elements());
  EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / (kRows * kCols), 0, 0.02);
  EXPECT_NEAR(std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / (kRows * kCols)), 0.5,
              0.02);
}

TEST_P(BackendTest, AllocationsAreAlignedAndZeroedEvenWhenReused) {
  for (const size_t size : {1, 1000, 1000, 3'000'001, 3'000'001}) {
    const Buffer buffer = backend().allocate(size);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.get()) % 256, 0);
    EXPECT_TRUE(download<char>(buffer.get(), size) == std::vector<char>(size)) << size;
    backend().upload(buffer.get(), std::vector<char>(size, 'x').data(), size);
  }
}

TEST_P(BackendTest, CopiesExactlyTheBytesAsked) {
  const Buffer source = backend().allocate(8);
  const Buffer target = backend().allocate(8);
  backend().upload(source.get(), "abcdefgh", 8);
  backend().copy(static_cast<char*>(target.get()) + 3, static_cast<char*>(source.get()) + 1, 3);
  EXPECT_EQ(download<char>(target.get(), 8), (std::vector<char>{0, 0, 0, 'b', 'c', 'd', 0, 0}));
}

TEST_P(BackendTest, StaysUsableAfterRefusingAHugeAllocation) {
  try {
    backend().allocate(size_t{1} << 50);
    ADD_FAILURE() << "a petabyte was granted";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::out_of_resources) << error.what();
  }
  EXPECT_GT(backend().memory().available, 0);
  check("program/dense_decode");
}

TEST_P(BackendTest, HonoursItsOptionsAndNeverPadsDown) {
  EXPECT_EQ(backend().cache_dtype(), dtype());
  EXPECT_FALSE(backend().description().empty());
  for (int rows = 1; rows < 3000; ++rows) ASSERT_GE(backend().padded_rows(rows), rows);
}

std::string setting_name(const testing::TestParamInfo<Setting>& info) {
  return std::get<std::string>(info.param) + "_" + std::string(name_of(std::get<DType>(info.param)));
}

INSTANTIATE_TEST_SUITE_P(, BackendTest,
                         testing::Combine(testing::Values("cpu", "cuda"),
                                          testing::Values(DType::f32, DType::bf16, DType::f16)),
                         setting_name);

}  // namespace
}  // namespace impasto::test
