// What the table of cases does not reach: uploads in several chunks, and the life of graphs.

#include <cstdlib>
#include <numeric>

#include <gtest/gtest.h>

#include "backend/backend.hpp"
#include "impasto/error.hpp"

namespace impasto {
namespace {

class CudaBackendTest : public testing::Test {
 protected:
  void SetUp() override {
    try {
      backend_ = make_cuda_backend({.stored = DType::f32});
    } catch (const Error& error) {
      if (std::getenv("IMPASTO_REQUIRE_CUDA") != nullptr) FAIL() << error.what();
      GTEST_SKIP() << error.what();
    }
  }

  Backend& backend() { return *backend_; }

  Tensor allocate(DType dtype, int rows, int cols) {
    buffers_.push_back(backend_->allocate(size_of(dtype) * rows * cols));
    return Tensor::dense(buffers_.back().get(), dtype, rows, cols);
  }

  std::vector<float> download(const Tensor& tensor) {
    std::vector<float> values(tensor.elements());
    backend_->download(values.data(), tensor.data, values.size() * sizeof(float));
    return values;
  }

  /// out = in weight^T, with `in` sent along as rows of `value`.
  Program product(const Matrix& weight, int rows, float value) {
    const Tensor in = allocate(DType::f32, rows, weight.cols());
    const std::vector<float> values(in.elements(), value);
    const auto bytes = std::as_bytes(std::span(values));
    return {.ops = {LinearOp{.in = in, .weight = &weight, .out = allocate(DType::f32, rows, weight.rows())}},
            .inputs = {{in.data, 0, bytes.size()}},
            .input_bytes = {bytes.begin(), bytes.end()}};
  }

  /// Clears the output first, so that a run that does nothing shows.
  std::vector<float> run_product(const Program& program) {
    const Tensor out = std::get<LinearOp>(program.ops.back()).out;
    backend_->upload(out.data, std::vector<float>(out.elements()).data(), out.elements() * sizeof(float));
    backend_->run(program, {});
    return download(out);
  }

  std::unique_ptr<Matrix> uniform_matrix(int rows, int cols, float value) {
    std::vector<float> values(static_cast<size_t>(rows) * cols, value);
    const Tensor host = Tensor::dense(values.data(), DType::f32, rows, cols);
    return backend_->load_matrix({{WeightRows::of(host)}}, {.is_table = true});
  }

 private:
  std::unique_ptr<Backend> backend_;
  std::vector<Buffer> buffers_;
};

TEST_F(CudaBackendTest, HoldsAFloat32CheckpointAsBfloat16) {
  EXPECT_EQ(backend().matrix_dtype(DType::f32), DType::bf16);
  EXPECT_EQ(backend().activation_dtype(), DType::bf16);
}

TEST_F(CudaBackendTest, LoadsAndMultipliesPackedMatricesLargerThanAChunkAndASlab) {
  constexpr int kRows = 9001;
  constexpr int kCols = 4160;
  constexpr int kGroup = 64;
  std::vector<std::byte> codes(size_t{kRows} * kCols);
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<std::byte>(i % 61);
  std::vector<float> scales(codes.size() / kGroup);
  for (size_t i = 0; i < scales.size(); ++i) scales[i] = static_cast<float>(i % 3);
  const auto* lines = reinterpret_cast<const std::byte*>(scales.data());
  const WeightRows stored{WeightFormat::affine(8, kGroup, DType::f32), kRows, kCols, codes.data(), lines, lines};
  const auto matrix = backend().load_matrix({&stored, 1}, {});

  // Every weight and every sum is a small integer, and so exact.
  std::vector<float> sums;
  std::vector<float> weights(kCols);
  for (int row = 0; row < kRows; ++row) {
    decode_row(stored, row, weights);
    sums.push_back(std::accumulate(weights.begin(), weights.end(), 0.0F));
  }
  for (const int rows : {1, 20, 200}) {
    const std::vector<float> out = run_product(product(*matrix, rows, 1));
    EXPECT_TRUE(std::vector(out.end() - kRows, out.end()) == sums) << rows << " rows";
  }
}

TEST_F(CudaBackendTest, LoadsMatricesFarLargerThanItsStagingBuffers) {
  constexpr int kRows = 9001;
  constexpr int kCols = 4099;
  std::vector<float> values(size_t{kRows} * kCols);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 251);
  std::vector<int> ids(kRows);
  std::iota(ids.begin(), ids.end(), 0);
  const Tensor indices = allocate(DType::i32, 1, kRows);
  backend().upload(indices.data, ids.data(), indices.row_bytes());

  for (const DType stored : {DType::f32, DType::bf16}) {
    std::vector<std::byte> bytes(values.size() * size_of(stored));
    write_floats(values, stored, bytes.data());
    const Tensor host = Tensor::dense(bytes.data(), stored, kRows, kCols);
    const auto matrix = backend().load_matrix({{WeightRows::of(host)}}, {.is_table = true});
    const Tensor out = allocate(DType::f32, kRows, kCols);
    backend().run({.ops = {EmbedOp{matrix.get(), indices, 1, out}}}, {});
    EXPECT_TRUE(download(out) == values) << name_of(stored);
  }
}

TEST_F(CudaBackendTest, ReplaysNoGraphWhoseWorkspaceHasMoved) {
  const auto weight = uniform_matrix(8, 1024, 1);
  const Program small = product(*weight, 16, 2);
  for (int run = 0; run < 3; ++run) EXPECT_EQ(run_product(small), std::vector<float>(128, 2048));
  EXPECT_EQ(run_product(product(*weight, 8192, 3)), std::vector<float>(65536, 3072));
  for (int run = 0; run < 3; ++run) EXPECT_EQ(run_product(small), std::vector<float>(128, 2048));
}

TEST_F(CudaBackendTest, RunsMoreProgramsThanItKeeps) {
  const auto weight = uniform_matrix(8, 64, 1);
  std::vector<Program> programs(100);
  for (size_t i = 0; i < programs.size(); ++i) programs[i] = product(*weight, 1, static_cast<float>(i));
  for (size_t run = 0; run < 6 * programs.size(); ++run) {
    const size_t index = run / 3 % programs.size();
    ASSERT_EQ(run_product(programs[index]), std::vector(8, static_cast<float>(64 * index))) << run;
  }
}

}  // namespace
}  // namespace impasto
