// The reference's row operations and matrix products.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "backend/reference/errors.hpp"
#include "backend/reference/reference.hpp"

namespace impasto::test {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double mean_square(const std::vector<double>& x) {
  return std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / static_cast<double>(x.size());
}

}  // namespace

Reference::Vector Reference::normalize(Vector x, const Norm& norm) {
  if (!norm.enabled) return x;
  if (norm.centered) {
    const double mean = std::accumulate(x.begin(), x.end(), 0.0) / static_cast<double>(x.size());
    for (double& value : x) value -= mean;
  }
  const double divisor = std::sqrt(mean_square(x) + norm.epsilon);
  const Vector weight = memory_.read(norm.weight);
  const Vector bias = memory_.read(norm.bias);
  for (size_t i = 0; i < x.size(); ++i)
    x[i] = x[i] / divisor * (norm.weight ? weight[i] : 1) + (norm.bias ? bias[i] : 0);
  return x;
}

/// A back end may round both `x` and the sum to its activation type.
Approx Reference::project(std::span<const double> x, std::span<const float> weights) const {
  double sum = 0;
  double squares = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    const double term = x[i] * weights[i];
    sum += term;
    squares += term * term;
  }
  const double spread = std::sqrt(squares);
  return {sum, roundoff(activation_) * (4 * spread + std::abs(sum)) + sum_error(x.size()) * (spread + std::abs(sum))};
}

Approx Reference::activate(Activation activation, Approx x) const {
  if (activation == Activation::none) return x;
  constexpr double kSteepestSlope = 1.13;
  const double v = x.value;
  const double share = activation == Activation::silu
                           ? sigmoid(v)
                           : (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * v * v * v))) / 2;
  return {v * share, kSteepestSlope * x.error + (kFormulaError + roundoff(activation_)) * std::abs(v)};
}

void Reference::apply(const EmbedOp& op) {
  const Vector ids = memory_.read(op.ids);
  for (int r = 0; r < op.out.rows; ++r) {
    std::vector<Approx> out(op.out.cols);
    if (ids[r] >= 0) {
      const std::span<const float> row = matrix_row(op.table, static_cast<int>(ids[r]));
      for (int c = 0; c < op.out.cols; ++c) out[c].value = static_cast<double>(row[c]) * op.scale;
    }
    write(op.out, r, out);
  }
}

void Reference::apply(const CopyRowsOp& op) {
  const Vector from = memory_.read(op.from);
  const Vector to = memory_.read(op.to);
  for (int i = 0; i < std::max(op.from.cols, op.to.cols); ++i) {
    const int source = op.from ? static_cast<int>(from[i]) : i;
    const int target = op.to ? static_cast<int>(to[i]) : i;
    if (target < 0) continue;
    if (source < 0) {
      memory_.fill(op.out.row_slice(target, 1), {});
    } else {
      std::ranges::copy(memory_.row(op.in, source), memory_.row(op.out, target).begin());
    }
  }
}

void Reference::apply(const NormOp& op) {
  const Vector scales = memory_.read(op.scales);
  const Vector scale_index = memory_.read(op.scale_index);
  for (int r = 0; r < op.out.rows; ++r) {
    const Vector x = normalize(memory_.read(op.in, r), op.norm);
    const Vector addend = memory_.read(op.addend, r);
    const double scale = op.scales ? scales[op.scale_index ? static_cast<size_t>(scale_index[r]) : 0] : 1;
    const double rms = std::sqrt(mean_square(x));
    std::vector<Approx> out(x.size());
    for (size_t c = 0; c < x.size(); ++c) {
      const Approx normed{x[c], sum_error(x.size()) * (std::abs(x[c]) + rms)};
      out[c] = times(plus(normed, op.addend ? addend[c] : 0), {scale, 0});
    }
    write(op.out, r, out);
  }
}

void Reference::apply(const CombineOp& op) {
  for (int r = 0; r < op.out.rows; ++r) {
    const Vector a = memory_.read(op.a, r);
    const Vector b = memory_.read(op.b, r);
    const double cap = std::sqrt(mean_square(a)) / 2;
    const double b_share = cap / std::sqrt(mean_square(b) + cap * cap + 1e-12);
    std::vector<Approx> out(a.size());
    for (size_t c = 0; c < a.size(); ++c) {
      if (op.how == Combination::product) {
        out[c] = {a[c] * b[c], 0};
      } else if (op.how == Combination::gated_update) {
        const double gate = sigmoid(b[c]);
        const double candidate = b[a.size() + c];
        out[c] = {gate * a[c] + (1 - gate) * candidate * sigmoid(candidate),
                  kFormulaError * (std::abs(a[c]) + std::abs(candidate))};
      } else {
        out[c] = plus({b[c] * b_share, sum_error(a.size()) * std::abs(b[c] * b_share)}, a[c]);
      }
    }
    write(op.out, r, out);
  }
}

void Reference::apply(const LinearOp& op) {
  const Vector bias = memory_.read(op.bias);
  const double work = static_cast<double>(op.out.rows) * op.weight->rows() * op.weight->cols();
  for (int r = 0; r < op.out.rows; ++r) {
    ProductInput x{normalize(memory_.read(op.in, r), op.norm)};
    const Vector before = memory_.read(op.out, r);
    const auto y = [&](int c) { return plus(multiply(x, op.weight, c), op.bias ? bias[c] : 0); };
    std::vector<Approx> out(op.out.cols, kAnyNumber);
    for (int c = 0; c < op.out.cols; ++c) {
      const bool on_edge = r == op.out.rows - 1 || c == op.out.cols - 1;  // where partial tiles go wrong
      if (!is_sampled(on_edge ? work / 8 : work)) continue;
      out[c] = activate(op.activation, y(c));
      if (op.gated) out[c] = times(out[c], y(op.out.cols + c));
      if (op.accumulate) out[c] = plus(out[c], before[c]);
    }
    write(op.out, r, out);
  }
}

void Reference::apply(const MixOp& op) {
  const std::vector<float>& table = matrices_.at(op.table).values;
  const double work = static_cast<double>(op.out.rows) * static_cast<double>(table.size());
  std::vector<std::vector<float>> columns(op.out.cols);
  for (size_t i = 0; i < table.size(); ++i) columns[i % columns.size()].push_back(table[i]);
  for (int r = 0; r < op.out.rows; ++r) {
    const Vector shares = memory_.read(op.shares, r);
    std::vector<Approx> out(op.out.cols, kAnyNumber);
    for (int c = 0; c < op.out.cols; ++c) {
      if (is_sampled(work)) out[c] = times(project(shares, columns[c]), {op.scale, 0});
    }
    write(op.out, r, out);
  }
}

std::vector<Approx> Reference::run_expert(const ExpertsOp& op, int expert, const Vector& x) const {
  const int inner = op.down->cols();
  ProductInput input{x};
  ProductInput hidden{Vector(inner), true};
  Vector hidden_error(inner);
  for (int i = 0; i < inner; ++i) {
    const Approx gate = multiply(input, op.gate_up, 2 * expert * inner + i);
    const Approx up = multiply(input, op.gate_up, (2 * expert + 1) * inner + i);
    const Approx product = times(activate(op.activation, gate), up);
    hidden.exact[i] = product.value;
    hidden_error[i] = product.error;
  }
  std::vector<Approx> out(op.out.cols);
  for (int c = 0; c < op.out.cols; ++c) {
    const std::span<const float> weights = matrix_row(op.down, expert * op.out.cols + c);
    double inherited = 0;
    for (int i = 0; i < inner; ++i) inherited += hidden_error[i] * weights[i] * hidden_error[i] * weights[i];
    out[c] = multiply(hidden, op.down, expert * op.out.cols + c);
    out[c].error = std::sqrt(out[c].error * out[c].error + inherited);
  }
  return out;
}

void Reference::apply(const ExpertsOp& op) {
  const double work = 3.0 * static_cast<double>(op.ids.elements()) * op.in.cols * op.down->cols();
  for (int r = 0; r < op.out.rows; ++r) {
    // Whole rows are sampled, so it takes a larger sample to reach most experts.
    if (r != op.out.rows - 1 && !is_sampled(work / 4)) {
      memory_.fill(op.out.row_slice(r, 1), kAnyNumber);
      continue;
    }
    const Vector x = normalize(memory_.read(op.in, r), op.norm);
    const Vector ids = memory_.read(op.ids, r);
    const Vector weights = memory_.read(op.weights, r);
    const Vector before = memory_.read(op.out, r);
    std::vector<Approx> out(op.out.cols);
    for (size_t j = 0; j < ids.size(); ++j) {
      const std::vector<Approx> part = run_expert(op, static_cast<int>(ids[j]), x);
      for (int c = 0; c < op.out.cols; ++c) {
        out[c] = {out[c].value + weights[j] * part[c].value, std::hypot(out[c].error, weights[j] * part[c].error)};
      }
    }
    if (op.accumulate) std::ranges::transform(out, before, out.begin(), plus);
    write(op.out, r, out);
  }
}

}  // namespace impasto::test
