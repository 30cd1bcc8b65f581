#include "backend/backend.hpp"

#include <algorithm>
#include <functional>
#include <ranges>
#include <variant>

#include "backend/cuda/graphs.hpp"
#include "backend/cuda/kernels/utility.hpp"
#include "backend/cuda/launcher.hpp"
#include "backend/cuda/matrix_maker.hpp"
#include "backend/cuda/staging.hpp"
#include "core/error.hpp"

namespace impasto {
namespace cuda {
namespace {

constexpr double kSecondsPerTick = 1e-9;

/// How many operations it takes to have every summary. All of them, in a program that makes none.
size_t count_through_summaries(const Program& program) {
  const auto last = std::ranges::find_if(program.ops | std::views::reverse,
                                         [](const Op& op) { return std::holds_alternative<SummarizeOp>(op); });
  return last.base() == program.ops.begin() ? program.ops.size() : last.base() - program.ops.begin();
}

Owned<cudaEvent_t> make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return {event, cudaEventDestroy};
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(DType dtype) : dtype_(dtype) {}

  std::string description() const override { return fmt::format("CUDA ({})", stream_.device().name); }
  DType activation_dtype() const override { return dtype_; }
  DType cache_dtype() const override { return dtype_; }
  DType matrix_dtype(DType /*stored*/) const override { return dtype_; }

  int padded_rows(int rows) const override {
    if (rows <= 8) return rows;
    if (rows <= 32) return round_up(rows, 8);
    return round_up(rows, rows <= 512 ? 16 : 64);
  }

  MemoryUse memory() const override {
    size_t available = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&available, &total), "asking for free memory");
    return {available, allocator_.peak_device_bytes()};
  }

  double measure_read_bandwidth() override {
    constexpr int kRounds = 5;
    constexpr int kCols = 1 << 20;
    const auto rows = static_cast<int>(std::clamp<size_t>(memory().available / 4 / kCols / sizeof(float), 1, 1024));
    Allocator uncounted;  // The buffer is no part of the peak that memory() reports.
    const size_t bytes = sizeof(float) * rows * kCols;
    const Buffer buffer = uncounted.allocate(bytes);
    const Tensor tensor = Tensor::dense(buffer.get(), DType::f32, rows, kCols);
    fill_random(stream_, tensor, 1, 0);
    const std::vector<double> seconds = time_steps(kRounds, [&](const Mark& mark) {
      for (int round = 0; round < kRounds; ++round) {
        read_through(stream_, tensor);
        mark(round);
      }
    });
    return static_cast<double>(bytes) / std::ranges::min(seconds);
  }

  Buffer allocate(size_t bytes) override {
    Buffer buffer = allocator_.allocate(bytes);
    check(cudaMemsetAsync(buffer.get(), 0, bytes, stream_.handle()), "clearing memory");
    stream_.wait();
    return buffer;
  }

  void upload(void* target, const void* host, size_t bytes) override { copy(target, host, bytes); }
  void download(void* host, const void* source, size_t bytes) override { copy(host, source, bytes); }

  void copy(void* target, const void* source, size_t bytes) override {
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream_.handle()), "copying memory");
    stream_.wait();
  }

  std::unique_ptr<Matrix> load_matrix(std::span<const WeightRows> parts, const MatrixOptions& options) override {
    return matrices_.load(parts, options);
  }
  std::unique_ptr<Matrix> random_matrix(int rows, int cols, const WeightFormat& format, const MatrixOptions& options,
                                        float deviation, uint64_t seed) override {
    return matrices_.random(rows, cols, format, options, deviation, seed);
  }
  std::unique_ptr<Matrix> view_rows(const Matrix& matrix, int first, int count) override {
    return view_of(matrix, first, count);
  }

  /// Returns as soon as the summaries are there. What follows them, such as self-conditioning, then runs while the host
  /// plans the next step. No caller can tell: all later work queues behind it, and freeing memory waits for it.
  void run(const Program& program, std::span<RowSummary> summaries) override {
    const std::span<const Op> ops = program.ops;
    const size_t awaited = count_through_summaries(program);
    staging_.prepare(program);
    try {
      graphs_.launch(program, staging_.geometry(), [&] {
        staging_.send(program.inputs);
        launch_all(context_, side_stream_, ops.first(awaited));
      });
      check(cudaEventRecord(summarized_.get(), stream_.handle()), "running on the GPU");
      stream_.fence();
      launch_all(context_, side_stream_, ops.subspan(awaited));
    } catch (const Error&) {
      side_stream_.wait();
      stream_.wait();  // What did start still reads the staged data.
      throw;
    }
    stream_.fence();
    check(cudaEventSynchronize(summarized_.get()), "running on the GPU");
    finish(program, summaries);
  }

  std::vector<double> profile(const Program& program, std::span<RowSummary> summaries) override {
    staging_.prepare(program);
    staging_.send(program.inputs);
    stream_.wait();
    std::vector<double> seconds =
        time_steps(program.ops.size(), [&](const Mark& mark) { launch_in_turn(context_, program.ops, mark); });
    finish(program, summaries);
    return seconds;
  }

 private:
  /// Charges the time since the last mark to a step.
  using Mark = std::function<void(size_t)>;

  void finish(const Program& program, std::span<RowSummary> summaries) {
    std::copy_n(staging_.summaries(), std::min(program.draws.size(), summaries.size()), summaries.begin());
    scratch_.trim();
  }

  /// Runs the steps as one graph in which the device reads its clock between them. Unlike events, that lets each step
  /// overlap the one before, as it does in a real run.
  std::vector<double> time_steps(size_t steps, const std::function<void(const Mark&)>& enqueue_steps) {
    auto* clock = reinterpret_cast<uint64_t*>(clock_.reserve((kMostMarksPerStep * steps + 1) * sizeof(uint64_t)));
    std::vector<size_t> marked;
    const Graph graph = capture(stream_, [&] {
      stream_.fence();
      read_clock(stream_, clock);
      stream_.fence();
      enqueue_steps([&](size_t step) {
        marked.push_back(step);
        read_clock(stream_, clock + marked.size());
      });
    });
    std::vector<uint64_t> ticks(marked.size() + 1);
    check(cudaGraphUpload(graph.get(), stream_.handle()), "uploading a graph");
    stream_.wait();
    check(cudaGraphLaunch(graph.get(), stream_.handle()), "launching a graph");
    download(ticks.data(), clock, ticks.size() * sizeof(uint64_t));

    std::vector<double> seconds(steps);
    for (size_t i = 0; i < marked.size(); ++i) {
      seconds[marked[i]] += static_cast<double>(ticks[i + 1] - ticks[i]) * kSecondsPerTick;
    }
    return seconds;
  }

  DType dtype_;
  Stream stream_{open_device()};
  Stream side_stream_{stream_.device(), true};
  Owned<cudaEvent_t> summarized_ = make_event();
  Allocator allocator_;
  Blas blas_{allocator_, stream_};
  Scratch scratch_{allocator_};
  Staging staging_{allocator_, stream_};
  MatrixMaker matrices_{allocator_, stream_, dtype_};
  GraphCache graphs_{allocator_, stream_};
  GrowingBuffer clock_{allocator_, Place::device};
  Context context_{dtype_, stream_, scratch_, blas_, staging_};
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> make_cuda_backend(const BackendOptions& options) {
  const DType dtype = options.dtype.value_or(options.stored == DType::f16 ? DType::f16 : DType::bf16);
  return std::make_unique<cuda::CudaBackend>(dtype);
}

}  // namespace impasto
