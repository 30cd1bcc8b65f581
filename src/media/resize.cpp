#include "media/resize.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "core/error.hpp"
#include "media/blend.hpp"
#include "media/limits.hpp"

namespace impasto {
namespace {

constexpr size_t kChannels = 3;

double reach_of(Filter filter) {
  if (filter == Filter::bilinear) return 1;
  return filter == Filter::bicubic ? 2 : 3;
}

double sinc(double x) {
  const double angle = x * std::numbers::pi;
  return x == 0 ? 1 : std::sin(angle) / angle;
}

double weight_at(Filter filter, double offset) {
  const double x = std::abs(offset);
  if (x >= reach_of(filter)) return 0;
  if (filter == Filter::bilinear) return 1 - x;
  if (filter == Filter::lanczos) return sinc(x) * sinc(x / 3);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
}

int fraction_bits(double largest_weight, Resampler resampler) {
  int bits = 22;
  if (resampler == Resampler::pillow) return bits;
  while (std::round(std::ldexp(largest_weight, bits)) > INT16_MAX) --bits;
  return bits;
}

/// For each line of the result, a row or a column, the run of the source's lines that it blends and their weights.
class Taps {
 public:
  Taps(int from, int to, Filter filter, Resampler resampler) : firsts_(to), starts_(to + 1) {
    const double scale = static_cast<double>(from) / to;
    const double spread = std::max(scale, 1.0);
    const double reach = reach_of(filter) * spread;
    std::vector<double> exact;
    for (int line = 0; line < to; ++line) {
      const double centre = (line + 0.5) * scale;
      firsts_[line] = static_cast<int>(std::max(std::floor(centre - reach + 0.5), 0.0));
      const int end = std::min(static_cast<int>(std::floor(centre + reach + 0.5)), from);
      double total = 0;
      for (int source = firsts_[line]; source < end; ++source) {
        total += exact.emplace_back(weight_at(filter, (source - centre + 0.5) * (1 / spread)));
      }
      for (double& weight : std::span(exact).subspan(starts_[line])) weight /= total;
      starts_[line + 1] = exact.size();
    }
    bits_ = fraction_bits(std::ranges::max(exact), resampler);
    weights_.reserve(exact.size());
    for (const double weight : exact) weights_.push_back(static_cast<int32_t>(std::lround(std::ldexp(weight, bits_))));
  }

  int lines() const { return static_cast<int>(firsts_.size()); }

  /// The lines of both have `length` bytes.
  void apply(const uint8_t* source, uint8_t* result, size_t length) const {
    for (int line = 0; line < lines(); ++line) {
      const auto weights = std::span(weights_).subspan(starts_[line], starts_[line + 1] - starts_[line]);
      blend_lines(source + firsts_[line] * length, length, weights, bits_, {result + line * length, length});
    }
  }

 private:
  std::vector<int> firsts_;
  std::vector<size_t> starts_;
  std::vector<int32_t> weights_;
  int bits_ = 0;
};

Image blank(int width, int height) { return {width, height, std::vector<uint8_t>(kChannels * width * height)}; }

Image with_height(const Image& image, const Taps& taps) {
  Image result = blank(image.width, taps.lines());
  taps.apply(image.rgb.data(), result.rgb.data(), kChannels * image.width);
  return result;
}

/// Turns a strip of rows at a time on its side, so that columns blend in vectors as rows do.
Image with_width(const Image& image, const Taps& taps) {
  constexpr size_t kRows = 16;
  Image result = blank(taps.lines(), image.height);
  const size_t from = image.width;
  const size_t to = result.width;
  const size_t height = image.height;
  std::vector<uint8_t> strips(kChannels * kRows * (from + to));
  uint8_t* columns = strips.data();
  uint8_t* blended = columns + kChannels * kRows * from;
  for (size_t top = 0; top < height; top += kRows) {
    const size_t rows = std::min(kRows, height - top);
    const uint8_t* in = &image.rgb[kChannels * top * from];
    uint8_t* out = &result.rgb[kChannels * top * to];
    for (size_t x = 0; x < from; ++x) {
      for (size_t y = 0; y < rows; ++y) {
        std::memcpy(columns + kChannels * (x * kRows + y), in + kChannels * (y * from + x), kChannels);
      }
    }
    taps.apply(columns, blended, kChannels * kRows);
    for (size_t x = 0; x < to; ++x) {
      for (size_t y = 0; y < rows; ++y) {
        std::memcpy(out + kChannels * (y * to + x), blended + kChannels * (x * kRows + y), kChannels);
      }
    }
  }
  return result;
}

/// The order shows in the result, which is rounded between the passes. Pillow 13 chooses it to save work.
bool takes_height_first(const Image& image, ImageSize size, Resampler resampler) {
  if (int64_t{size.width} * image.height > kMostPixels) return true;
  return resampler == Resampler::pillow && image.height - size.height > std::max(2 * (image.width - size.width), 0);
}

}  // namespace

Image resize(const Image& image, ImageSize size, Filter filter, Resampler resampler) {
  check_image(image, MediaKind::image, "the picture");
  check_dimensions(MediaKind::image, size.width, size.height, "the resized picture");
  if (size == ImageSize{image.width, image.height}) return image;
  const Taps across(image.width, size.width, filter, resampler);
  const Taps down(image.height, size.height, filter, resampler);
  if (size.width == image.width) return with_height(image, down);
  if (size.height == image.height) return with_width(image, across);
  if (takes_height_first(image, size, resampler)) return with_width(with_height(image, down), across);
  return with_height(with_width(image, across), down);
}

ImageSize fitted_size(ImageSize size, std::span<const int> shape) {
  if (shape.empty()) return size;
  if (shape.size() > 2 || shape.front() < 1 || shape.back() < 1) {
    fail(ErrorKind::invalid_argument, "resize_shape takes a width and a height, or one number for both, above 0");
  }
  const double ratio =
      std::min(static_cast<double>(shape.front()) / size.width, static_cast<double>(shape.back()) / size.height);
  const int64_t width = std::max<int64_t>(static_cast<int64_t>(size.width * ratio), 1);
  const int64_t height = std::max<int64_t>(static_cast<int64_t>(size.height * ratio), 1);
  check_dimensions(MediaKind::image, width, height, "the picture that resize_shape asks for");
  return {static_cast<int>(width), static_cast<int>(height)};
}

Image fit(Image image, std::span<const int> shape) {
  if (shape.empty()) return image;
  return resize(image, fitted_size({image.width, image.height}, shape), Filter::bicubic, Resampler::pillow);
}

}  // namespace impasto
