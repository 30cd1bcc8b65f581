#include "backend/reference/reference.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/core.h>

namespace impasto::test {
namespace {

/// Holds even for rows whose choice the reference leaves open.
std::string invalid_experts(const RouteOp& op, Backend& backend) {
  std::vector<int> all(op.ids.elements());
  backend.download(all.data(), op.ids.data, all.size() * sizeof(int));
  for (int r = 0; r < op.ids.rows; ++r) {
    const auto row = std::span(all).subspan(static_cast<size_t>(r) * op.ids.cols, op.ids.cols);
    const std::set<int> distinct(row.begin(), row.end());
    if (distinct.size() < row.size() || *distinct.begin() < 0 || *distinct.rbegin() >= op.logits.cols) {
      return fmt::format("  row {} has repeated or invalid experts: {} distinct, from {} to {}\n", r, distinct.size(),
                         *distinct.begin(), *distinct.rbegin());
    }
  }
  return {};
}

}  // namespace

std::string Reference::check(const Program& program, Backend& backend, std::span<const RowSummary> summaries) {
  program_ = &program;
  summaries_ = summaries;
  summary_faults_.clear();
  std::string report;
  for (const Op& op : program.ops) {
    std::visit([this](const auto& each) { apply(each); }, op);
    if (const auto* route = std::get_if<RouteOp>(&op)) report += invalid_experts(*route, backend);
  }

  constexpr size_t kMostShown = 6;
  for (size_t i = 0; i < std::min(kMostShown, summary_faults_.size()); ++i) report += summary_faults_[i];
  if (summary_faults_.size() > kMostShown)
    report += fmt::format("  {} wrong summaries in all\n", summary_faults_.size());
  return report + memory_.differences(backend);
}

void Reference::apply(const SummarizeOp& op) {
  for (int r = 0; r < op.logits.rows; ++r) {
    const int index = op.first_draw + r;
    const Draw& draw = program_->draws[index];
    const auto adjustments = std::span(program_->adjustments).subspan(draw.first_adjustment, draw.adjustment_count);
    const std::span<const Approx> allowed = op.allowed ? memory_.row(op.allowed, r) : std::span<Approx>{};
    const std::span<const Approx> partner =
        draw.partner >= 0 ? memory_.row(op.unconditional, draw.partner) : std::span<Approx>{};
    const Sampler sampler(op, memory_.row(op.logits, r), partner, adjustments, allowed, draw);
    if (const std::string faults = sampler.faults(summaries_[index]); !faults.empty()) {
      summary_faults_.push_back(fmt::format("  summary {} ({}):\n{}", index, describe(draw), faults));
    }
    if (op.keep_logits) write(op.logits, r, sampler.logits());
    if (op.probabilities) write(op.probabilities, r, sampler.probabilities());
  }
  if (!op.keep_logits) memory_.fill(op.logits, kAnything);
}

std::span<const float> Reference::matrix_row(const Matrix* matrix, int row) const {
  return std::span(matrices_.at(matrix).values).subspan(static_cast<size_t>(row) * matrix->cols(), matrix->cols());
}

bool Reference::is_sampled(double work) {
  constexpr double kMostWork = 5e6;
  return chained_ || sampling_.unit() * work < kMostWork;
}

void Reference::write(const Tensor& tensor, int row, std::span<const Approx> values) {
  double drift = 0;
  double rms = 0;
  if (chained_ && tensor.dtype != DType::i32) {
    drift = 16 * (std::max({roundoff(activation_), roundoff(cache_), packed_roundoff_}) + 32 * kFloatRoundoff);
    for (const Approx& x : values) rms += x.value * x.value;
    rms = std::sqrt(rms / static_cast<double>(values.size()));
  }
  const double underflow = tensor.dtype == DType::f16 ? 0x1p-24 : 1e-30;
  std::ranges::transform(values, memory_.row(tensor, row).begin(), [&](Approx x) {
    if (x.error < 0 || std::isinf(x.value)) return Approx{x.value, std::min(x.error, 0.0)};
    const double size = std::abs(x.value);
    return Approx{x.value, x.error + roundoff(tensor.dtype) * (size + x.error) + underflow + drift * (rms + size)};
  });
}

}  // namespace impasto::test
