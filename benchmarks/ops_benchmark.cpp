// Times the full-size cases of the back ends' table. Names are device/dtype/model/pass/operation, so for example:
//   ops_benchmark --benchmark_filter=cuda/bfloat16/qwen3

#include <algorithm>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include "backend/cases/cases.hpp"
#include "impasto/error.hpp"

namespace impasto::test {
namespace {

/// The least that an operation must move and compute.
struct Cost {
  double bytes = 0;
  double flops = 0;
};

double bytes_of(const Tensor& tensor) { return static_cast<double>(tensor.rows * tensor.row_bytes()); }
double bytes_of(const Matrix* matrix) { return static_cast<double>(matrix->bytes()); }
double product_flops(int rows, const Matrix* matrix) { return 2.0 * rows * matrix->rows() * matrix->cols(); }

class CostOf {
 public:
  CostOf(Backend& backend, const Program& program) : backend_(backend), program_(program) {}

  Cost operator()(const EmbedOp& op) const { return {bytes_of(op.out)}; }
  Cost operator()(const CopyRowsOp& op) const { return {2 * bytes_of(op.out)}; }
  Cost operator()(const NormOp& op) const { return {bytes_of(op.in) + bytes_of(op.addend) + bytes_of(op.out)}; }
  Cost operator()(const CombineOp& op) const { return {bytes_of(op.a) + bytes_of(op.b) + bytes_of(op.out)}; }
  Cost operator()(const RouteOp& op) const { return {bytes_of(op.logits)}; }
  Cost operator()(const SummarizeOp& op) const { return {bytes_of(op.logits) + bytes_of(op.probabilities)}; }
  Cost operator()(const RotateOp& op) const { return {bytes_of(op.in) + bytes_of(op.out)}; }
  Cost operator()(const GroupNormOp& op) const { return {2 * bytes_of(op.in) + bytes_of(op.out)}; }
  Cost operator()(const LocalAttentionOp& op) const { return {3 * bytes_of(op.q) + bytes_of(op.out)}; }

  Cost operator()(const MapOp& op) const {
    return {bytes_of(op.in) + bytes_of(op.factor) + bytes_of(op.addend) + bytes_of(op.out)};
  }

  Cost operator()(const ConvolveOp& op) const {
    return {bytes_of(op.in) + bytes_of(op.weight) + bytes_of(op.out), product_flops(op.out.rows, op.weight)};
  }

  Cost operator()(const LinearOp& op) const {
    return {bytes_of(op.in) + bytes_of(op.weight) + bytes_of(op.out), product_flops(op.in.rows, op.weight)};
  }

  Cost operator()(const MixOp& op) const {
    return {bytes_of(op.shares) + bytes_of(op.table) + bytes_of(op.out), product_flops(op.out.rows, op.table)};
  }

  Cost operator()(const AttentionOp& op) const {
    const KvLayout& layout = program_.layouts[op.layout];
    const auto slot_bytes = static_cast<double>(
        op.kv_heads * layout.packing.format_of(op.layer).head_bytes(op.head_size, backend_.cache_dtype()));
    Cost cost{bytes_of(op.q) + bytes_of(op.out)};
    for (const Segment& segment : layout.segments) {
      const auto visible = std::span(layout.visible).subspan(segment.first_row, segment.rows);
      cost.bytes += slot_bytes * (visible.back().end - visible.front().first);
      for (const SlotRange& range : visible) cost.flops += 4.0 * op.q.cols * (range.end - range.first);
    }
    return cost;
  }

  Cost operator()(const ExpertsOp& op) const {
    std::vector<int> ids(op.ids.elements());
    backend_.download(ids.data(), op.ids.data, ids.size() * sizeof(int));
    const double share_read = static_cast<double>(std::set(ids.begin(), ids.end()).size()) / op.experts;
    const auto pairs = static_cast<int>(ids.size());
    return {bytes_of(op.in) + share_read * (bytes_of(op.gate_up) + bytes_of(op.down)) + bytes_of(op.out),
            (product_flops(pairs, op.gate_up) + product_flops(pairs, op.down)) / op.experts};
  }

 private:
  Backend& backend_;
  const Program& program_;
};

/// A case repeated in one program, each time with operands of its own, until they are too many for any cache.
class Workload {
 public:
  Workload(Backend& backend, DType stored, const Case& timed) : backend_(backend), untimed_ops_(timed.untimed_ops) {
    constexpr double kBeyondCaches = 256e6;
    constexpr size_t kMostCopies = 128;
    do {
      rigs_.push_back(std::make_unique<Rig>(backend, stored, nullptr, rigs_.size()));
      const Program copy = timed.build(*rigs_.back());
      cost_ = std::visit(CostOf(backend, copy), copy.ops.back());
      append(copy);
    } while (cost_.bytes * copies() < kBeyondCaches && rigs_.size() < kMostCopies);
    summaries_.resize(program_.draws.size());
    seconds();  // the first run may choose algorithms and fault pages in
  }

  int copies() const { return static_cast<int>(rigs_.size()); }
  const Cost& cost() const { return cost_; }

  double seconds() {
    const std::vector<double> each = backend_.profile(program_, summaries_);
    const size_t ops_per_copy = each.size() / rigs_.size();
    double sum = 0;
    for (size_t i = 0; i < each.size(); ++i) sum += i % ops_per_copy < untimed_ops_ ? 0 : each[i];
    return sum;
  }

 private:
  void append(const Program& copy) {
    for (Op op : copy.ops) {
      if (auto* attention = std::get_if<AttentionOp>(&op))
        attention->layout += static_cast<int>(program_.layouts.size());
      if (auto* summarize = std::get_if<SummarizeOp>(&op))
        summarize->first_draw += static_cast<int>(program_.draws.size());
      program_.ops.push_back(op);
    }
    program_.layouts.insert(program_.layouts.end(), copy.layouts.begin(), copy.layouts.end());
    program_.draws.insert(program_.draws.end(), copy.draws.begin(), copy.draws.end());
  }

  Backend& backend_;
  size_t untimed_ops_;
  std::vector<std::unique_ptr<Rig>> rigs_;
  Program program_;
  std::vector<RowSummary> summaries_;
  Cost cost_;
};

/// A back end and its latest workload, kept because the library calls a benchmark several times.
class Target {
 public:
  Target(std::string device, DType dtype) : device_(std::move(device)), dtype_(dtype) {}

  std::string name() const { return fmt::format("{}/{}", device_, name_of(dtype_)); }

  Workload& workload(const Case& timed) {
    const BackendOptions options{.dtype = dtype_, .stored = dtype_};
    if (!backend_) backend_ = device_ == "cpu" ? make_cpu_backend(options) : make_cuda_backend(options);
    if (current_ != &timed) {
      current_ = nullptr;
      workload_.reset();
      workload_ = std::make_unique<Workload>(*backend_, dtype_, timed);
      current_ = &timed;
    }
    return *workload_;
  }

 private:
  std::string device_;
  DType dtype_;
  std::unique_ptr<Backend> backend_;
  const Case* current_ = nullptr;
  std::unique_ptr<Workload> workload_;
};

void measure(benchmark::State& state, Target* target, const Case* timed) {
  try {
    Workload& workload = target->workload(*timed);
    double seconds = 0;
    while (state.KeepRunningBatch(workload.copies())) {
      const double batch = workload.seconds();
      state.SetIterationTime(batch);
      seconds += batch;
    }
    const double rate = static_cast<double>(state.iterations()) / seconds / 1e9;
    state.SetLabel(
        fmt::format("{:7.1f} GB/s {:9.1f} GFLOP/s", workload.cost().bytes * rate, workload.cost().flops * rate));
  } catch (const Error& error) {
    state.SkipWithError(error.what());
  }
}

}  // namespace
}  // namespace impasto::test

int main(int argc, char** argv) {
  using impasto::DType;
  namespace test = impasto::test;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;

  std::vector<test::Target> targets;
  for (const char* device : {"cpu", "cuda"}) {
    for (const DType dtype : {DType::bf16, DType::f16, DType::f32}) targets.emplace_back(device, dtype);
  }
  for (test::Target& target : targets) {
    for (const test::Case& each : test::all_cases()) {
      if (each.use != test::Use::timing) continue;
      benchmark::RegisterBenchmark((target.name() + "/" + each.name).c_str(), test::measure, &target, &each)
          ->UseManualTime()
          ->MinTime(0.1)
          ->Unit(benchmark::kMicrosecond);
    }
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
