#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

namespace impasto::test {

/// SplitMix64. Unlike the standard distributions, it gives the same test data with every compiler.
class RandomStream {
 public:
  explicit RandomStream(uint64_t seed) : state_(seed) {}

  uint64_t bits() {
    uint64_t z = state_ += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
  }

  int below(int limit) { return static_cast<int>((bits() >> 32) * static_cast<uint64_t>(limit) >> 32); }
  double unit() { return static_cast<double>(static_cast<int64_t>(bits() >> 11)) * 0x1p-53; }

  /// Bell-shaped: each value is the sum of four uniform ones.
  std::vector<float> normals(size_t count, float deviation = 1, float mean = 0) {
    std::vector<float> values(count);
    const float step = deviation / 37837.2F;
    for (float& value : values) {
      const uint64_t word = bits();
      const auto sum = static_cast<int>((word & 0xFFFF) + (word >> 16 & 0xFFFF) + (word >> 32 & 0xFFFF) + (word >> 48));
      value = mean + static_cast<float>(sum - 131070) * step;
    }
    return values;
  }

  std::vector<int> integers(int count, int first, int end) {
    std::vector<int> values(count);
    for (int& value : values) value = first + below(end - first);
    return values;
  }

  std::vector<int> permutation(int count) {
    std::vector<int> values(count);
    std::iota(values.begin(), values.end(), 0);
    for (int i = count - 1; i > 0; --i) std::swap(values[i], values[below(i + 1)]);
    return values;
  }

 private:
  uint64_t state_;
};

}  // namespace impasto::test
