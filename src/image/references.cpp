#include "image/references.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "image/denoiser.hpp"
#include "media/resize.hpp"

namespace impasto::image {
namespace {

ImageSize shrunk(ImageSize size) {
  constexpr int kMostPixels = 1024 * 1024;
  if (size.pixels() <= kMostPixels) return size;
  const double scale = std::sqrt(kMostPixels / static_cast<double>(size.pixels()));
  return {static_cast<int>(size.width * scale), static_cast<int>(size.height * scale)};
}

}  // namespace

ImageSize reference_size(const Media& picture) {
  constexpr int kLeastSide = 64;
  constexpr int kMostRatio = 8;
  const MediaSource& source = picture.source();
  if (picture.kind() != MediaKind::image || source.arrays() != nullptr) {
    fail(ErrorKind::invalid_argument, "{} is no picture; only pictures can be edited", source.name());
  }
  const ImageSize size = source.size();
  const auto [shorter, longer] = std::minmax(size.width, size.height);
  if (shorter < kLeastSide || longer > int64_t{kMostRatio} * shorter) {
    fail(ErrorKind::invalid_argument,
         "{} is {}x{}, but a picture to edit needs sides of at least {} pixels, in a ratio of at most {} to 1",
         source.name(), size.width, size.height, kLeastSide, kMostRatio);
  }
  const auto [width, height] = shrunk(size);
  return {width / kTokenSide * kTokenSide, height / kTokenSide * kTokenSide};
}

Image read_reference(const Media& picture) {
  const auto [width, height] = reference_size(picture);
  Image whole = picture.source().image();
  if (const ImageSize size{whole.width, whole.height}; shrunk(size) != size) {
    whole = resize(whole, shrunk(size), Filter::lanczos, Resampler::pillow);
  }
  Image middle{width, height};
  for (int y = 0; y < height; ++y) {
    const auto line = whole.rgb.begin() +
                      ptrdiff_t{3} * ((y + (whole.height - height) / 2) * whole.width + (whole.width - width) / 2);
    middle.rgb.insert(middle.rgb.end(), line, line + ptrdiff_t{3} * width);
  }
  return middle;
}

}  // namespace impasto::image
