#pragma once

#include <limits>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "backend/backend.hpp"

namespace impasto::test {

/// An exact result, and how far from it a correct back end may land.
struct Approx {
  double value = 0;
  double error = 0;
};

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr Approx kAnyNumber{0, kInfinity};  ///< Must be written, but was not computed here.
inline constexpr Approx kAnything{0, -1};          ///< The contract leaves it open.

/// The greatest relative error of rounding to the type.
constexpr double roundoff(DType dtype) {
  switch (dtype) {
    case DType::f32: return 0x1p-24;
    case DType::f16: return 0x1p-11;
    case DType::bf16: return 0x1p-8;
    case DType::i32: return 0;
  }
  return 0;
}

inline constexpr double kFloatRoundoff = roundoff(DType::f32);

/// What a back end's memory should hold, element by element, addressed by the back end's own tensors.
class Shadow {
 public:
  /// Follows the allocation at `start`, which holds `values`: `tensor` and the guard elements around it.
  void track(std::string name, const void* start, const Tensor& tensor, std::span<const float> values);
  void forget(const void* start) { blocks_.erase(start); }

  std::span<Approx> row(const Tensor& tensor, int index);
  /// Empty for an absent tensor.
  std::vector<double> read(const Tensor& tensor, int index = 0);
  void fill(const Tensor& tensor, Approx value);

  /// Describes every allocation that differs from its shadow. Empty when none does.
  std::string differences(Backend& backend) const;

 private:
  struct Block {
    std::string name;
    Tensor tensor;
    std::vector<Approx> cells;
  };

  std::map<const void*, Block> blocks_;
};

}  // namespace impasto::test
