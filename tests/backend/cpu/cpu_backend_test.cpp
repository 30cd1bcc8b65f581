#include "backend/cpu/cpu_backend.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include <gtest/gtest.h>

#include "backend/cases/builders.hpp"
#include "support/errors.hpp"

namespace {
std::atomic<size_t> allocations = 0;
}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  if (void* block = std::malloc(std::max<size_t>(bytes, 1))) return block;
  throw std::bad_alloc();
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return std::malloc(bytes); }
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }

namespace impasto::cpu {
namespace {

using test::Rig;

class OtherTarget : public testing::TestWithParam<std::tuple<size_t, DType>> {};

TEST_P(OtherTarget, PassesTheTable) {
  const auto [target, dtype] = GetParam();
  const auto backend = make_backend({.dtype = dtype, .threads = 3}, *supported_kernels()[target]);
  EXPECT_EQ(test::check_cases(*backend, dtype), "") << backend->description() << ", " << name_of(dtype);
}

// The back ends' own suite runs the table on the fastest target.
INSTANTIATE_TEST_SUITE_P(, OtherTarget,
                         testing::Combine(testing::Range(size_t{1}, supported_kernels().size()),
                                          testing::Values(DType::f32, DType::bf16, DType::f16)));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(OtherTarget);

/// One of each operation whose division into tasks is not simply by row.
std::vector<Program> divided_programs(Rig& rig) {
  std::vector<Program> programs;
  for (const int rows : {1, 5, 150}) {
    const test::LinearForm form = {
        .norm = test::NormKind::rms, .bias = true, .activation = Activation::silu, .gated = true};
    programs.push_back({.ops = {make_linear(rig, rows, rig.matrix(2 * 1001, 333), form)}});
    programs.push_back({.ops = {make_mix(rig, rows, rig.matrix(300, 1100))}});
    programs.push_back(make_experts(rig, {.rows = rows, .width = 210, .inner = 205, .experts = 8, .chosen = 2}));
    programs.push_back(make_attention(rig, {.heads = 6, .kv_heads = 2, .head_size = 24, .sequences = {{900, rows}}}));
    for (const WeightFormat& format : {WeightFormat::affine(4, 64, DType::bf16), WeightFormat::mxfp8()}) {
      programs.push_back({.ops = {make_linear(rig, rows, rig.matrix(2 * 1001, 320, format, {}), form)}});
    }
  }
  return programs;
}

std::vector<std::vector<float>> results_on(int threads) {
  const auto backend = make_cpu_backend({.threads = threads});
  Rig rig(*backend, DType::bf16, nullptr, 1);
  std::vector<std::vector<float>> results;
  for (const Program& program : divided_programs(rig)) {
    backend->run(program, {});
    const auto keep = [&](const auto& op) {
      if constexpr (requires { op.out; }) {
        const Tensor& out = op.out;
        for (int r = 0; r < out.rows; ++r) results.emplace_back(out.row<float>(r), out.row<float>(r) + out.cols);
      }
    };
    std::visit(keep, program.ops.back());
  }
  return results;
}

TEST(CpuBackend, ResultsDoNotDependOnTheThreadCount) {
  const auto alone = results_on(1);
  ASSERT_EQ(alone.size(), 6 * (1 + 5 + 150));
  for (const int threads : {2, 7}) EXPECT_TRUE(results_on(threads) == alone) << threads << " threads";
}

TEST(CpuBackend, RepeatedRunsAllocateNothing) {
  const auto backend = make_cpu_backend({.threads = 2});
  Rig rig(*backend, DType::bf16, nullptr, 1);
  std::vector<Program> programs = divided_programs(rig);
  programs.push_back({.ops = {SummarizeOp{.logits = rig.updated("logits", DType::f32, 1, 5000)}},
                      .draws = {{.draw_temperature = 1, .filters = {40, 0.9F, 0.01F}, .top_count = 5}}});
  RowSummary summary;
  for (const Program& program : programs) backend->run(program, {&summary, 1});
  const size_t before = allocations;
  for (const Program& program : programs) backend->run(program, {&summary, 1});
  EXPECT_EQ(allocations, before);
}

TEST(CpuBackend, AFloat16CacheSaturates) {
  for (const Kernels* kernels : supported_kernels()) {
    const auto backend = make_backend({.threads = 1}, *kernels);
    ASSERT_EQ(backend->cache_dtype(), DType::f16);
    std::vector<float> query = {1, 1};
    std::vector<float> huge = {1e6F, -1e30F};
    std::vector<float> out(2);
    const auto row = [](std::vector<float>& values) { return Tensor::dense(values.data(), DType::f32, 1, 2); };
    const Buffer page = backend->allocate(page_layer_bytes(1, 2, DType::f16));
    const AttentionOp op = {
        .q = row(query), .k = row(huge), .v = row(huge), .heads = 1, .kv_heads = 1, .head_size = 2, .out = row(out)};
    backend->run({.ops = {op}, .layouts = {{{page.get()}, {0}, {{0, 1}}, {{0, 1}}}}}, {});
    EXPECT_EQ(out, (std::vector<float>{65504, -65504})) << kernels->target;
  }
}

TEST(CpuBackend, LargeAllocationsTakeNoMemoryUntilWritten) {
  constexpr size_t kBytes = size_t{1} << 30;
  const auto backend = make_cpu_backend({.threads = 1});
  const size_t before = backend->memory().peak;
  const Buffer buffer = backend->allocate(kBytes);
  EXPECT_LT(backend->memory().peak, before + kBytes / 8);
}

TEST(CpuBackend, NamesItsTargetAndThreads) {
  const std::string target = supported_kernels().front()->target;
  EXPECT_EQ(make_cpu_backend({.threads = 1})->description(), "CPU (" + target + ", 1 thread)");
  EXPECT_EQ(make_cpu_backend({.threads = 3})->description(), "CPU (" + target + ", 3 threads)");
}

TEST(CpuBackend, RefusesWhatItCannotProvide) {
  EXPECT_TRUE(test::refuses([] { make_cpu_backend({.threads = -1}); }, {"-1 threads"}));
  EXPECT_TRUE(test::refuses([] { make_cpu_backend({.threads = kMostThreads + 1}); }, {"1025 threads", "1 to 1024"}));
  EXPECT_TRUE(test::refuses(
      [] { make_cpu_backend({})->random_matrix(1 << 24, 1 << 24, WeightFormat::plain(DType::f32), {}, 1, 0); },
      {"out of memory", "smaller model"}));
}

}  // namespace
}  // namespace impasto::cpu
