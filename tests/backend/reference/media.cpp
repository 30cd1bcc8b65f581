// The reference's operations of towers, image transformers and autoencoders.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "backend/reference/errors.hpp"
#include "backend/reference/reference.hpp"

namespace impasto::test {
namespace {

Approx curve_of(Curve curve, double x) {
  const auto share_of_x = [x](double share) { return Approx{x * share, kFormulaError * std::abs(x)}; };
  switch (curve) {
    case Curve::none: break;
    case Curve::silu: return share_of_x(1 / (1 + std::exp(-x)));
    case Curve::gelu: return share_of_x((1 + std::erf(x / std::numbers::sqrt2)) / 2);
    case Curve::gelu_tanh:
      return share_of_x((1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2);
    case Curve::sigmoid: return {1 / (1 + std::exp(-x)), kFormulaError};
    case Curve::relu: return {std::max(x, 0.0), 0};
    case Curve::tanh: return {std::tanh(x), kFormulaError};
  }
  return {x, 0};
}

/// The values under the kernel at one output.
std::vector<double> patch_at(Shadow& memory, const ConvolveOp& op, int out_y, int out_x) {
  const Window& window = op.window;
  const int zoom = window.upsamples ? 2 : 1;
  const int top = out_y * window.stride - window.padding;
  const int left = out_x * window.stride - window.padding;
  std::vector<double> patch;
  for (int y = top; y < top + window.size; ++y) {
    for (int x = left; x < left + window.size; ++x) {
      const bool is_inside = y >= 0 && x >= 0 && y < op.in.rows / op.in_width * zoom && x < op.in_width * zoom;
      const std::vector<double> pixel =
          is_inside ? memory.read(op.in, y / zoom * op.in_width + x / zoom) : std::vector<double>(op.in.cols);
      patch.insert(patch.end(), pixel.begin(), pixel.end());
    }
  }
  return patch;
}

}  // namespace

void Reference::apply(const MapOp& op) {
  for (int r = 0; r < op.out.rows; ++r) {
    const Vector in = memory_.read(op.in, r);
    const Vector factor = memory_.read(op.factor, op.factor.rows > 1 ? r : 0);
    const Vector addend = memory_.read(op.addend, op.addend.rows > 1 ? r : 0);
    std::vector<Approx> out(in.size());
    for (size_t c = 0; c < in.size(); ++c) {
      Approx y = times(curve_of(op.curve, in[c]), {(op.factor ? factor[c] : 1) * op.scale, 0});
      y.error += 3 * kFloatRoundoff * std::abs(y.value);
      y = plus(plus(y, op.addend ? addend[c] : 0), op.offset);
      out[c] = {std::clamp<double>(y.value, op.low, op.high), y.error};
    }
    write(op.out, r, out);
  }
}

void Reference::apply(const RotateOp& op) {
  const ptrdiff_t in_size = op.in.cols / op.heads;
  const ptrdiff_t out_size = op.out.cols / op.heads;
  const int distance = op.turns.pair_distance;
  for (int r = 0; r < op.out.rows; ++r) {
    const Vector in = memory_.read(op.in, r);
    const Vector cosines = memory_.read(op.turns.cosines, r);
    const Vector sines = memory_.read(op.turns.sines, r);
    std::vector<Approx> out;
    for (auto first = in.begin(); first != in.end(); first += in_size) {
      const Vector x = normalize({first, first + in_size}, op.norm);
      std::vector<Approx> head(std::max(in_size, out_size));
      for (int i = 0; i < in_size; ++i) head[i] = {x[i], sum_error(in_size) * std::abs(x[i])};
      for (int pair = 0; pair < op.turns.cosines.cols; ++pair) {
        const int i = pair / distance * 2 * distance + pair % distance;
        const int j = i + distance;
        const double error = head[i].error + head[j].error;
        head[i] = {x[i] * cosines[pair] - x[j] * sines[pair], error};
        head[j] = {x[i] * sines[pair] + x[j] * cosines[pair], error};
      }
      out.insert(out.end(), head.begin(), head.begin() + out_size);
    }
    write(op.out, r, out);
  }
}

void Reference::apply(const ConvolveOp& op) {
  const Vector bias = memory_.read(op.bias);
  const double work = static_cast<double>(op.out.rows) * op.weight->rows() * op.weight->cols();
  for (int r = 0; r < op.out.rows; ++r) {
    ProductInput patch{patch_at(memory_, op, r / op.out_width, r % op.out_width)};
    const Vector before = memory_.read(op.out, r);
    std::vector<Approx> out(op.out.cols, kAnyNumber);
    for (int c = 0; c < op.out.cols; ++c) {
      if (!is_sampled(work)) continue;
      out[c] = plus(multiply(patch, op.weight, c), op.bias ? bias[c] : 0);
      if (!op.accumulate) continue;
      out[c].error += roundoff(op.out.dtype) * std::abs(out[c].value);  // It may be rounded before it is added.
      out[c] = plus(out[c], before[c]);
    }
    write(op.out, r, out);
  }
}

void Reference::apply(const GroupNormOp& op) {
  const int group_cols = op.in.cols / op.groups;
  const double count = static_cast<double>(op.in.rows) * group_cols;
  const auto means_of = [&](const auto& term) {
    Vector means(op.groups);
    for (int r = 0; r < op.in.rows; ++r) {
      const Vector x = memory_.read(op.in, r);
      for (int c = 0; c < op.in.cols; ++c) means[c / group_cols] += term(x[c], c / group_cols) / count;
    }
    return means;
  };
  const Vector means = means_of([](double x, int /*group*/) { return x; });
  const Vector variances = means_of([&](double x, int group) { return std::pow(x - means[group], 2); });
  const Vector weight = memory_.read(op.norm.weight);
  const Vector bias = memory_.read(op.norm.bias);
  for (int r = 0; r < op.in.rows; ++r) {
    const Vector x = memory_.read(op.in, r);
    std::vector<Approx> out(x.size());
    for (int c = 0; c < op.in.cols; ++c) {
      const double mean = means[c / group_cols];
      const double deviation = std::sqrt(variances[c / group_cols] + op.norm.epsilon);
      const double standard = (x[c] - mean) / deviation;
      const double error =
          sum_error(op.in.rows) * (1 + std::abs(standard)) + 4 * kFloatRoundoff * std::abs(mean) / deviation;
      out[c] = activate(op.activation, plus(times({standard, error}, {weight[c], 0}), bias[c]));
    }
    write(op.out, r, out);
  }
}

void Reference::apply(const LocalAttentionOp& op) {
  const int size = op.q.cols / op.heads;
  for (int r = 0; r < op.out.rows; ++r) {
    const Vector q = memory_.read(op.q, r);
    Vector totals(op.heads);
    Vector score_errors(op.heads);
    Vector sums(q.size());
    Vector magnitudes(q.size());
    for (int distance = 0; distance <= std::min(r, op.distances.rows - 1); ++distance) {
      const Vector k = memory_.read(op.k, r - distance);
      const Vector v = memory_.read(op.v, r - distance);
      const Vector relative = memory_.read(op.distances, distance);
      for (int head = 0; head < op.heads; ++head) {
        double score = 0;
        double squares = 0;
        for (int c = head * size; c < (head + 1) * size; ++c) {
          score += q[c] * (k[c] + relative[c]);
          squares += std::pow(q[c] * (k[c] + relative[c]), 2);
        }
        score_errors[head] = std::max(score_errors[head], sum_error(size) * (std::sqrt(squares) + std::abs(score)));
        const double share = std::exp(op.soft_cap * std::tanh(score / op.soft_cap));
        totals[head] += share;
        for (int c = head * size; c < (head + 1) * size; ++c) {
          sums[c] += share * v[c];
          magnitudes[c] += share * std::abs(v[c]);
        }
      }
    }
    std::vector<Approx> out(q.size());
    for (int c = 0; c < op.q.cols; ++c) {
      const double error = (2 * score_errors[c / size] + kFormulaError) * magnitudes[c];
      out[c] = {sums[c] / totals[c / size], error / totals[c / size]};
    }
    write(op.out, r, out);
  }
}

}  // namespace impasto::test
