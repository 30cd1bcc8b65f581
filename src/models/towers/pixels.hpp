#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>

#include "media/resize.hpp"
#include "models/towers/towers.hpp"

// What the families' processors have in common.

namespace impasto {

/// Turns 8-bit values into a tower's numbers, as do_rescale, rescale_factor, do_normalize, image_mean and image_std
/// say.
class PixelScale {
 public:
  /// What a family's processor does if its config is silent.
  struct Defaults {
    bool normalizes = true;
    std::array<float, 3> mean = {0.5F, 0.5F, 0.5F};
    std::array<float, 3> deviation = {0.5F, 0.5F, 0.5F};
  };

  PixelScale(const ProcessorConfig& config, const Defaults& defaults);

  float operator()(int channel, uint8_t value) const { return table_[channel][value]; }
  /// Appends [3, height, width] numbers, for the part of a picture that has this size and top left corner.
  void append_planes(const Image& image, int left, int top, ImageSize size, std::vector<float>& values) const;

 private:
  std::array<std::array<float, 256>, 3> table_{};
};

/// The filter that `resample` names.
Filter read_filter(const Config& config, Filter fallback);

inline constexpr int64_t kAnyExtent = -1;

/// A ready-made array of the medium, which must have this shape, where kAnyExtent is any above 0.
const Array& require_array(const MediaSource& medium, const std::string& name, std::initializer_list<int64_t> shape);
/// Refuses ready-made arrays with other names than these.
void allow_arrays(const MediaSource& medium, std::initializer_list<std::string_view> names);

}  // namespace impasto
