#include "backend/kv_turboquant.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <mutex>
#include <numbers>
#include <numeric>
#include <tuple>

#include "backend/ops.hpp"
#include "core/random.hpp"

namespace impasto {
namespace {

/// The density of one coordinate, sampled on an even grid.
class Density {
 public:
  explicit Density(int size) {
    for (int i = 0; i < kPoints; ++i) {
      const double weight = std::pow(1 - point(i) * point(i), (size - 3) / 2.0);
      masses_[i + 1] = masses_[i] + weight;
      moments_[i + 1] = moments_[i] + weight * point(i);
    }
  }

  double quantile(double share) const {
    const double mass = share * masses_.back();
    const auto end = static_cast<int>(std::ranges::upper_bound(masses_, mass) - masses_.begin());
    if (end < 2) return point(0);
    return point(end - 2) + kStep * (mass - masses_[end - 1]) / (masses_[end] - masses_[end - 1]);
  }

  /// Of the points in [low, high).
  double mean(double low, double high, double if_none) const {
    const double mass = masses_[points_below(high)] - masses_[points_below(low)];
    return mass > 0 ? (moments_[points_below(high)] - moments_[points_below(low)]) / mass : if_none;
  }

 private:
  static constexpr int kPoints = 32768;
  static constexpr double kEdge = 1 - 1e-6;
  static constexpr double kStep = 2 * kEdge / (kPoints - 1);

  static double point(int index) { return index * kStep - kEdge; }
  static int points_below(double t) { return std::clamp(static_cast<int>(std::ceil((t + kEdge) / kStep)), 0, kPoints); }

  // Sums over the points before each index.
  std::vector<double> masses_ = std::vector<double>(kPoints + 1);
  std::vector<double> moments_ = std::vector<double>(kPoints + 1);
};

// Stored pages depend on these two draws.

std::vector<float> draw_diagonal(const RandomKey& key, int size) {
  const float magnitude = 1 / std::sqrt(static_cast<float>(size));
  std::vector<float> diagonal(size);
  for (int i = 0; i < size; ++i) diagonal[i] = random_word(key, i) % 2 == 0 ? magnitude : -magnitude;
  return diagonal;
}

/// Gaussian rows, made orthonormal one after another.
std::vector<float> draw_matrix(const RandomKey& key, int size) {
  std::vector<double> matrix(static_cast<size_t>(size) * size);
  for (uint32_t i = 0; i < matrix.size(); ++i) {
    const RandomWords words = random_block(key, i);
    matrix[i] = std::sqrt(-2 * std::log(double{to_unit(words.x)})) * std::cos(2 * std::numbers::pi * to_unit(words.y));
  }
  for (auto row = matrix.begin(); row != matrix.end(); row += size) {
    for (auto earlier = matrix.begin(); earlier != row; earlier += size) {
      const double overlap = std::inner_product(row, row + size, earlier, 0.0);
      for (int i = 0; i < size; ++i) row[i] -= overlap * earlier[i];
    }
    const double length = std::sqrt(std::inner_product(row, row + size, row, 0.0));
    for (int i = 0; i < size; ++i) row[i] /= length;
  }
  return {matrix.begin(), matrix.end()};
}

void multiply_by_hadamard(float* vector, int size) {
  for (int distance = 1; distance < size; distance *= 2) {
    for (int first = 0; first < size; first += 2 * distance) {
      float* low = vector + first;
      float* high = low + distance;
      for (int i = 0; i < distance; ++i) std::tie(low[i], high[i]) = std::pair(low[i] + high[i], low[i] - high[i]);
    }
  }
}

}  // namespace

std::vector<float> turboquant_levels(int size, int bits) {
  constexpr int kMostRounds = 100;
  constexpr double kSettled = 1e-6;
  const Density density(size);
  const int count = 1 << bits;
  std::vector<double> levels(count);
  for (int i = 0; i < count; ++i) levels[i] = density.quantile((i + 0.5) / count);

  double moved = 1;
  for (int round = 0; round < kMostRounds && moved >= kSettled; ++round) {
    moved = 0;
    double low = -1;
    for (int i = 0; i < count; ++i) {
      const double high = i + 1 < count ? std::midpoint(levels[i], levels[i + 1]) : 1;
      const double mean = density.mean(low, high, levels[i]);
      moved = std::max(moved, std::abs(mean - levels[i]));
      levels[i] = mean;
      low = high;
    }
  }
  return {levels.begin(), levels.end()};
}

const TurboQuant& TurboQuant::of(KvSide side, int size, int bits) {
  static std::mutex mutex;
  static std::map<std::tuple<KvSide, int, int>, TurboQuant> made;
  const std::scoped_lock lock(mutex);
  return made.try_emplace({side, size, bits}, side, size, bits).first->second;
}

TurboQuant::TurboQuant(KvSide side, int size, int bits) : size_(size), levels_(turboquant_levels(size, bits)) {
  midpoints_.resize(levels_.size() - 1);
  for (size_t i = 0; i < midpoints_.size(); ++i) midpoints_[i] = (levels_[i] + levels_[i + 1]) / 2;
  const RandomKey key{static_cast<uint64_t>(side), static_cast<uint32_t>(size), 0, RandomPurpose::weights};
  rotation_ = std::has_single_bit(static_cast<unsigned>(size)) ? draw_diagonal(key, size) : draw_matrix(key, size);
}

void TurboQuant::rotate(float* vector) const {
  if (is_hadamard()) {
    for (int i = 0; i < size_; ++i) vector[i] *= rotation_[i];
    multiply_by_hadamard(vector, size_);
    return;
  }
  std::array<float, kMostHeadSize> original;
  std::copy_n(vector, size_, original.begin());
  for (ptrdiff_t i = 0; i < size_; ++i) {
    vector[i] = std::inner_product(original.begin(), original.begin() + size_, &rotation_[i * size_], 0.0F);
  }
}

void TurboQuant::rotate_back(float* vector) const {
  if (is_hadamard()) {
    multiply_by_hadamard(vector, size_);
    for (int i = 0; i < size_; ++i) vector[i] *= rotation_[i];
    return;
  }
  std::array<float, kMostHeadSize> sums{};
  for (ptrdiff_t row = 0; row < size_; ++row) {
    for (int i = 0; i < size_; ++i) sums[i] += vector[row] * rotation_[row * size_ + i];
  }
  std::copy_n(sums.begin(), size_, vector);
}

uint16_t TurboQuant::encode(float* vector, uint8_t* codes) const {
  const float length = std::sqrt(std::inner_product(vector, vector + size_, vector, 0.0F));
  const float gain = 1 / std::max(length, kLeastTurboQuantLength);
  rotate(vector);
  for (int i = 0; i < size_; ++i) {
    const float coordinate = vector[i] * gain;
    size_t code = 0;
    for (size_t step = levels_.size() / 2; step > 0; step /= 2) {
      code += step * static_cast<size_t>(midpoints_[code + step - 1] < coordinate);
    }
    codes[i] = static_cast<uint8_t>(code);
  }
  return float_to_f16(std::min(length, kLargestFloat16));
}

}  // namespace impasto
