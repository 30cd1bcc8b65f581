#include "backend/reference/kv_packing.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "backend/reference/shadow.hpp"
#include "core/weight_format.hpp"

namespace impasto::test {
namespace {

/// The error of a norm and a few rotations in float32, relative to the greatest element.
constexpr double kSlack = 16 * kFloatRoundoff;

double to_float16(double x) { return f16_to_float(float_to_f16(static_cast<float>(x))); }
/// How far apart the numbers within `slack` of `x` can be once they are float16.
double float16_doubt(double x, double slack) { return to_float16(x + slack) - to_float16(x - slack); }
bool is_near_tie(double x, double slack) { return std::abs(x - std::floor(x) - 0.5) <= slack; }

double squared_doubt(std::span<const double> group, int bits, DType factor_dtype) {
  const auto [least, greatest] = std::ranges::minmax(group);
  const double most_code = (1 << bits) - 1;
  const double step = (greatest - least) / most_code;
  const double edge = std::abs(least) > std::abs(greatest) ? least : greatest;
  const double slack = kSlack * std::abs(edge);
  const auto size = static_cast<double>(group.size());
  if (std::abs(least + greatest) <= 2 * slack || is_near_tie(edge / step, 2 * slack / step)) {
    return size * std::pow(2 * step, 2);
  }
  const double scale = -edge / std::round(std::abs(edge) / step);
  const auto ties =
      std::ranges::count_if(group, [&](double x) { return is_near_tie((x - edge) / scale, 4 * slack / step); });
  const double from_factors = float16_doubt(scale, kSlack * step) * most_code + float16_doubt(edge, slack);
  return static_cast<double>(ties) * scale * scale +
         (factor_dtype == DType::f16 ? size * from_factors * from_factors : 0);
}

double through_uniform(const KvFormat& format, DType cache, bool is_exact, std::span<double> head) {
  const WeightFormat weights = WeightFormat::affine(format.key_bits, format.group, format.factor_dtype(cache));
  double squares = 0;
  for (size_t first = 0; !is_exact && first < head.size(); first += format.group) {
    squares += squared_doubt(head.subspan(first, format.group), weights.bits, weights.dtype);
  }
  const auto size = static_cast<int>(head.size());
  std::vector<float> values(head.begin(), head.end());
  std::vector<std::byte> bytes(weights.row_bytes(size));
  std::byte* scales = bytes.data() + weights.code_bytes(size);
  std::byte* biases = scales + weights.scale_bytes(size);
  encode_row(weights, values, bytes.data(), scales, biases);
  decode_row({weights, 1, size, bytes.data(), scales, biases}, 0, values);
  std::ranges::copy(values, head.begin());
  return std::sqrt(squares);
}

void multiply_by_hadamard(std::span<double> x) {
  if (x.size() == 1) return;
  const size_t half = x.size() / 2;
  for (size_t i = 0; i < half; ++i) {
    const double difference = x[i] - x[half + i];
    x[i] += x[half + i];
    x[half + i] = difference;
  }
  multiply_by_hadamard(x.first(half));
  multiply_by_hadamard(x.last(half));
}

void rotate(const TurboQuant& turboquant, bool is_back, std::span<double> x) {
  const std::span<const float> rotation = turboquant.rotation();
  if (turboquant.is_hadamard()) {
    if (is_back) multiply_by_hadamard(x);
    std::ranges::transform(x, rotation, x.begin(), std::multiplies{});
    if (!is_back) multiply_by_hadamard(x);
    return;
  }
  const std::vector<double> original(x.begin(), x.end());
  for (size_t i = 0; i < x.size(); ++i) {
    x[i] = 0;
    for (size_t j = 0; j < x.size(); ++j) x[i] += rotation[is_back ? j * x.size() + i : i * x.size() + j] * original[j];
  }
}

double through_turboquant(const TurboQuant& turboquant, std::span<double> head) {
  const double length = std::sqrt(std::inner_product(head.begin(), head.end(), head.begin(), 0.0));
  const double slack = 4 * kSlack / std::sqrt(static_cast<double>(head.size()));
  const auto level_of = [&](double x) {
    return turboquant.levels()[std::ranges::lower_bound(turboquant.midpoints(), x) - turboquant.midpoints().begin()];
  };
  double squares = std::pow(float16_doubt(length, 2 * kSlack * length), 2);
  rotate(turboquant, false, head);
  for (double& x : head) {
    x /= std::max<double>(length, kLeastTurboQuantLength);
    squares += std::pow((level_of(x + slack) - level_of(x - slack)) * length, 2);
    x = level_of(x) * to_float16(length);
  }
  rotate(turboquant, true, head);
  return std::sqrt(squares);
}

}  // namespace

double pack_and_unpack(const KvFormat& format, KvSide side, DType cache, bool is_exact, std::span<double> head) {
  for (double& x : head) x = std::clamp<double>(x, -kLargestPackedElement, kLargestPackedElement);
  if (format.scheme == KvScheme::uniform) return through_uniform(format, cache, is_exact, head);
  const int bits = side == KvSide::keys ? format.key_bits : format.value_bits;
  return through_turboquant(TurboQuant::of(side, static_cast<int>(head.size()), bits), head);
}

}  // namespace impasto::test
