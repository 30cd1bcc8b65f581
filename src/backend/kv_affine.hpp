#pragma once

namespace impasto {

/// The uniform scheme's line through one group, as MLX fits it. It is constexpr so that CUDA kernels can call it too.
struct AffineFit {
  float scale = 0;
  float bias = 0;
  float most_code = 0;

  /// The element of greatest magnitude, and zero, fall exactly on codes.
  static constexpr AffineFit of(float least, float greatest, int bits) {
    const auto most_code = static_cast<float>((1 << bits) - 1);
    const float range = (greatest - least) / most_code;
    const float step = range > 1e-7F ? range : 1e-7F;
    const bool is_least_larger = least + greatest < 0;
    const float scale = is_least_larger ? step : -step;
    const float edge = is_least_larger ? least : greatest;
    const float steps = nearest(-edge / scale);
    return steps == 0 ? AffineFit{scale, 0, most_code} : AffineFit{-edge / steps, edge, most_code};
  }

  constexpr int code_of(float element) const {
    const float steps = (element - bias) / scale;
    const float within = steps > most_code ? most_code : steps;
    return within > 0 ? static_cast<int>(nearest(within)) : 0;
  }

 private:
  /// For a number that is not negative, with ties to even. The addition rounds, and from 2^23 on all floats are whole.
  static constexpr float nearest(float x) { return x < 0x1p23F ? x + 0x1p23F - 0x1p23F : x; }
};

}  // namespace impasto
