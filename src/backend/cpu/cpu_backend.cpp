#include "backend/cpu/cpu_backend.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <variant>

#include "backend/cpu/attention.hpp"
#include "backend/cpu/cores.hpp"
#include "backend/cpu/experts.hpp"
#include "backend/cpu/linear.hpp"
#include "backend/cpu/matrix_store.hpp"
#include "backend/cpu/media_ops.hpp"
#include "backend/cpu/row_ops.hpp"
#include "backend/cpu/summarize.hpp"
#include "core/error.hpp"
#include "core/memory.hpp"
#include "core/stopwatch.hpp"

namespace impasto::cpu {
namespace {

template <typename... Cases>
struct Overloaded : Cases... {  // NOLINT(misc-multiple-inheritance)
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

/// The best of several passes and patterns, in huge pages where the system has them.
double read_bandwidth(Workers& workers) {
  constexpr std::array kStreams = {1, 2, 3, 4, 6, 12};
  // About 2 MB, in streams that are not a power of two apart.
  constexpr size_t kChunk = size_t{12} * 2731 * kCacheLine;
  const size_t wanted = std::clamp<size_t>(size_t{32} * workers.threads(), 256, 2048);
  const auto chunks = static_cast<int>(std::clamp<size_t>(available_host_memory() / 2 / kChunk, 1, wanted));
  const Buffer buffer = allocate_resident(chunks * kChunk);
  auto* data = static_cast<std::byte*>(buffer.get());
  // Pages never written would all be the system's one page of zeros, which stays in cache.
  workers.for_each(chunks, 0, [&](int chunk, float* /*scratch*/) { std::memset(data + chunk * kChunk, 1, kChunk); });

  double best = 0;
  for (size_t pass = 0; pass < 4 * kStreams.size(); ++pass) {
    const int streams = kStreams[pass % kStreams.size()];
    const Stopwatch stopwatch;
    workers.for_each(chunks, 1, [&](int chunk, float* sink) {
      *sink = workers.kernels().read_memory(data + chunk * kChunk, kChunk, streams);
    });
    best = std::max(best, static_cast<double>(chunks * kChunk) / stopwatch.seconds());
  }
  return best;
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, DType cache_dtype, const Kernels& kernels)
      : workers_(threads, kernels), cache_dtype_(cache_dtype) {}

  std::string description() const override {
    const int threads = workers_.threads();
    return fmt::format("CPU ({}, {} thread{})", workers_.kernels().target, threads, threads == 1 ? "" : "s");
  }
  DType activation_dtype() const override { return DType::f32; }
  DType cache_dtype() const override { return cache_dtype_; }
  DType matrix_dtype(DType stored) const override { return stored; }
  int padded_rows(int rows) const override { return rows; }

  MemoryUse memory() const override { return {available_host_memory(), peak_host_memory()}; }
  double measure_read_bandwidth() override { return read_bandwidth(workers_); }

  Buffer allocate(size_t bytes) override { return allocate_zeros(bytes); }
  void upload(void* target, const void* host, size_t bytes) override { copy(target, host, bytes); }
  void download(void* host, const void* source, size_t bytes) override { copy(host, source, bytes); }
  void copy(void* target, const void* source, size_t bytes) override {
    if (bytes > 0) std::memmove(target, source, bytes);
  }

  std::unique_ptr<Matrix> load_matrix(std::span<const WeightRows> parts, const MatrixOptions& options) override {
    return matrices_.load(parts, options);
  }
  std::unique_ptr<Matrix> random_matrix(int rows, int cols, const WeightFormat& format, const MatrixOptions& options,
                                        float deviation, uint64_t seed) override {
    return matrices_.make_random(rows, cols, format, options, deviation, seed);
  }
  std::unique_ptr<Matrix> view_rows(const Matrix& matrix, int first, int count) override {
    std::vector<MatrixRun> runs;
    HostMatrix::of(&matrix).for_each_run(first, count,
                                         [&](const MatrixRun& run, int /*offset*/) { runs.push_back(run); });
    return std::make_unique<HostMatrix>(matrix.cols(), runs, true);
  }

  void run(const Program& program, std::span<RowSummary> summaries) override {
    copy_inputs(program);
    for (const Op& op : program.ops) execute(op, program, summaries);
  }

  std::vector<double> profile(const Program& program, std::span<RowSummary> summaries) override {
    copy_inputs(program);
    std::vector<double> seconds;
    seconds.reserve(program.ops.size());
    for (const Op& op : program.ops) {
      const Stopwatch stopwatch;
      execute(op, program, summaries);
      seconds.push_back(stopwatch.seconds());
    }
    return seconds;
  }

 private:
  void copy_inputs(const Program& program) {
    for (const Input& input : program.inputs) copy(input.target, program.input_bytes.data() + input.offset, input.size);
  }

  void execute(const Op& any, const Program& program, std::span<RowSummary> summaries) {
    std::visit(Overloaded{
                   [&](const EmbedOp& op) { run_embed(workers_, op); },
                   [&](const CopyRowsOp& op) { run_copy_rows(workers_, op); },
                   [&](const NormOp& op) { run_norm(workers_, op); },
                   [&](const CombineOp& op) { run_combine(workers_, op); },
                   [&](const LinearOp& op) { linear_.run(op); },
                   [&](const MixOp& op) { run_mix(workers_, op); },
                   [&](const AttentionOp& op) { attention_.run(op, program.layouts); },
                   [&](const RouteOp& op) { run_route(workers_, op); },
                   [&](const ExpertsOp& op) { experts_.run(op); },
                   [&](const SummarizeOp& op) { run_summarize(workers_, op, program, summaries); },
                   [&](const auto& op) { media_.run(op); },
               },
               any);
  }

  Workers workers_;
  DType cache_dtype_;
  MatrixStore matrices_{workers_, cache_dtype_ != DType::f32};
  Linear linear_{workers_};
  Experts experts_{workers_, linear_};
  MediaOps media_{workers_, linear_};
  Attention attention_{workers_, cache_dtype_};
};

}  // namespace

std::unique_ptr<Backend> make_backend(const BackendOptions& options, const Kernels& kernels) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    fail(ErrorKind::invalid_argument, "cannot run on {} threads; ask for 1 to {}, or 0 for one per core",
         options.threads, kMostThreads);
  }
  // Keys and values are small numbers, so float16's three more bits of precision count for more than bfloat16's range.
  const DType cache_dtype = options.dtype.value_or(DType::f16);
  return std::make_unique<CpuBackend>(options.threads > 0 ? options.threads : usable_cores(), cache_dtype, kernels);
}

}  // namespace impasto::cpu

std::unique_ptr<impasto::Backend> impasto::make_cpu_backend(const BackendOptions& options) {
  return cpu::make_backend(options, *cpu::supported_kernels().front());
}
