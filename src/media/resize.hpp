#pragma once

#include <cstdint>
#include <span>

#include "media/source.hpp"

namespace impasto {

enum class Filter : uint8_t { bilinear, bicubic, lanczos };

/// Whose pixels to match. Both antialias alike, but torchvision has 16 bits for a weight where Pillow has 22.
enum class Resampler : uint8_t { pillow, torchvision };

/// A size past the limit on pictures is refused.
Image resize(const Image& image, ImageSize size, Filter filter, Resampler resampler);

/// The largest size in the same proportions within `shape`: a width and a height, or one number for both. An empty
/// shape leaves the size as it is. This is the option resize_shape.
ImageSize fitted_size(ImageSize size, std::span<const int> shape);
/// The picture at that size, by Pillow's bicubic filter.
Image fit(Image image, std::span<const int> shape);

}  // namespace impasto
