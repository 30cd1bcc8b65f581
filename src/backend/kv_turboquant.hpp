#pragma once

#include <cstdint>
#include <span>
#include <vector>

// TurboQuant (Zandieh et al., arXiv 2504.19874), in its variant of least squared error.
//
// A random rotation gives every coordinate of any unit vector the same known density, so one codebook suits them all.
// Attention works in the rotated space: it rotates a query as the keys were, and turns the sum of values back.

namespace impasto {

enum class KvSide : uint8_t { keys, values };

/// The Lloyd-Max levels, rising, for one coordinate of a random unit vector of this size.
std::vector<float> turboquant_levels(int size, int bits);

/// The quantizer of the keys, or of the values, of all layers and heads of one size.
class TurboQuant {
 public:
  /// Made at the first call and kept. Any thread may call it.
  static const TurboQuant& of(KvSide side, int size, int bits);

  TurboQuant(KvSide side, int size, int bits);

  std::span<const float> levels() const { return levels_; }
  /// A coordinate's code is the number of these that lie below it.
  std::span<const float> midpoints() const { return midpoints_; }

  /// Where the size is a power of two, the rotation is Hadamard's matrix times a diagonal one.
  bool is_hadamard() const { return static_cast<int>(rotation_.size()) == size_; }
  /// That diagonal, which is +-1 / sqrt(size), or else the whole matrix, row after row.
  std::span<const float> rotation() const { return rotation_; }

  void rotate(float* vector) const;
  void rotate_back(float* vector) const;

  /// Gives each element a code, and returns the vector's length as float16. It overwrites the vector.
  uint16_t encode(float* vector, uint8_t* codes) const;

 private:
  int size_;
  std::vector<float> levels_;
  std::vector<float> midpoints_;
  std::vector<float> rotation_;
};

inline constexpr float kLeastTurboQuantLength = 1e-6F;
inline constexpr float kLargestFloat16 = 65504;

}  // namespace impasto
