// The reference's matrices, and what packing their weights does to the input of a product.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "backend/reference/reference.hpp"

namespace impasto::test {
namespace {

bool rounds_to(Scheme scheme) { return scheme == Scheme::fp8 || scheme == Scheme::mxfp8 || scheme == Scheme::nvfp4; }

/// The deviation of rounding errors that reach this share of the greatest magnitude in each run of `x`.
std::vector<double> uniform_noise(std::span<const double> x, size_t run, double share) {
  std::vector<double> noise(x.size());
  for (size_t first = 0; first < x.size(); first += run) {
    const size_t count = std::min(run, x.size() - first);
    double greatest = 0;
    for (const double value : x.subspan(first, count)) greatest = std::max(greatest, std::abs(value));
    std::fill_n(&noise[first], count, greatest * share * std::numbers::inv_sqrt3);
  }
  return noise;
}

/// What an integer product's scale has to cover: each value, and its sum with its neighbour.
std::vector<double> reaches_of(std::span<const double> x) {
  std::vector<double> reaches(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    const double neighbour = (i ^ 1) < x.size() ? x[i ^ 1] : 0;
    reaches[i] = std::max(std::abs(x[i]), std::abs(x[i] + neighbour));
  }
  return reaches;
}

}  // namespace

void Reference::set_matrix(const Matrix* matrix, HeldMatrix held) {
  if (held.schemes.front() != Scheme::plain && cache_ != DType::f32)
    packed_roundoff_ = std::max(packed_roundoff_, 0x1p-7);
  if (held.rounds_input) packed_roundoff_ = 0x1p-5;
  matrices_[matrix] = std::move(held);
}

void Reference::set_view(const Matrix* view, const Matrix* matrix, int first) {
  const HeldMatrix& whole = matrices_.at(matrix);
  const auto values = std::span(whole.values).subspan(static_cast<size_t>(first) * view->cols());
  matrices_[view] = {
      {values.begin(), values.end()}, {whole.schemes.begin() + first, whole.schemes.end()}, whole.rounds_input};
}

Reference::ProductInput::Rounded Reference::round(const ProductInput& input, Scheme scheme, bool rounds_input) const {
  const Vector& x = input.exact;
  ProductInput::Rounded rounded{x, Vector(x.size())};
  if (rounds_input && rounds_to(scheme)) {
    if (input.is_hidden)
      return {x, scheme == Scheme::nvfp4 ? uniform_noise(x, 16, 1.0 / 6) : uniform_noise(x, 1, 0x1p-4)};
    std::vector<float> values(x.begin(), x.end());
    round_input(scheme, values);
    for (size_t i = 0; i < x.size(); ++i) {
      rounded.values[i] = values[i];
      rounded.noise[i] = std::abs(values[i] - x[i]);
    }
    rounded.only_ties_differ = activation_ == DType::f32;
  }
  const bool may_use_integers = activation_ == DType::f32 && cache_ != DType::f32;  // as only a CPU is
  if (may_use_integers && scheme != Scheme::fp8 && scheme != Scheme::mxfp8) {
    const Vector noise = uniform_noise(reaches_of(x), 128, 1.0 / 254);
    for (size_t i = 0; i < x.size(); ++i) rounded.noise[i] = std::hypot(rounded.noise[i], noise[i]);
    rounded.only_ties_differ = false;
  }
  return rounded;
}

Approx Reference::multiply(ProductInput& input, const Matrix* matrix, int row) const {
  const HeldMatrix& held = matrices_.at(matrix);
  const std::span<const float> weights = matrix_row(matrix, row);
  const Scheme scheme = held.schemes[row];
  if (scheme == Scheme::plain) return project(input.exact, weights);

  const auto [place, is_new] = input.by_scheme.try_emplace(scheme);
  if (is_new) place->second = round(input, scheme, held.rounds_input);
  const ProductInput::Rounded& x = place->second;
  double squares = 0;
  double greatest = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    const double term = x.noise[i] * weights[i];
    squares += term * term;
    greatest = std::max(greatest, std::abs(term));
  }
  Approx y = project(x.values, weights);
  y.error += x.only_ties_differ ? 2.5 * greatest : 6 * std::sqrt(squares);
  return y;
}

}  // namespace impasto::test
