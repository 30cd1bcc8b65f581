#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace impasto {

/// What a decoder tells Nemotron about a canvas, by way of the span's features.
struct NemotronCanvas {
  enum class Role : uint8_t {
    draft,   ///< Its rows take the draft adapter, if the checkpoint has one.
    causal,  ///< Its final hidden rows are set aside, times ar_weight.
    mixed,   ///< Row i is mixed with row i - 1 of what was set aside.
  };

  using Features = std::array<float, 2>;

  /// The most rows that can be set aside.
  static constexpr int kMostRows = 256;

  Features features() const { return {static_cast<float>(role), ar_weight}; }
  static NemotronCanvas from(std::span<const float> features) {
    return {static_cast<Role>(static_cast<int>(features[0])), features[1]};
  }

  Role role = Role::draft;
  float ar_weight = 0;
};

}  // namespace impasto
