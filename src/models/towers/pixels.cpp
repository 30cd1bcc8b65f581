#include "models/towers/pixels.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/error.hpp"

namespace impasto {

PixelScale::PixelScale(const ProcessorConfig& config, const Defaults& defaults) {
  const float factor = config.flag("do_rescale", true) ? config.positive("rescale_factor", 1.0F / 255) : 1;
  const bool normalizes = config.flag("do_normalize", defaults.normalizes);
  for (size_t channel = 0; channel < table_.size(); ++channel) {
    const float mean = config.image_mean.empty() ? defaults.mean[channel] : config.image_mean[channel];
    const float deviation = config.image_std.empty() ? defaults.deviation[channel] : config.image_std[channel];
    if (normalizes && deviation <= 0) config.refuse("image_std", "it must be above 0");
    for (size_t value = 0; value < table_[channel].size(); ++value) {
      const double scaled = static_cast<double>(value) * factor;
      table_[channel][value] = static_cast<float>(normalizes ? (scaled - mean) / deviation : scaled);
    }
  }
}

void PixelScale::append_planes(const Image& image, int left, int top, ImageSize size,
                               std::vector<float>& values) const {
  const size_t first = values.size();
  values.resize(first + 3 * size.pixels());
  float* target = values.data() + first;
  for (size_t channel = 0; channel < table_.size(); ++channel) {
    const float* table = table_[channel].data();
    for (size_t y = top; y < static_cast<size_t>(top) + size.height; ++y) {
      const uint8_t* source = image.rgb.data() + (y * image.width + left) * 3 + channel;
      for (int x = 0; x < size.width; ++x, source += 3) *target++ = table[*source];
    }
  }
}

Filter read_filter(const Config& config, Filter fallback) {
  constexpr std::array kByPillowsNumber = {Filter::lanczos, Filter::bilinear, Filter::bicubic};
  if (!config.has("resample")) return fallback;
  const int number = config.count("resample");
  if (number < 1 || number > 3) {
    config.refuse("resample", "Impasto has 1 (Lanczos), 2 (bilinear) and 3 (bicubic)", ErrorKind::unsupported);
  }
  return kByPillowsNumber.at(number - 1);
}

const Array& require_array(const MediaSource& medium, const std::string& name, std::initializer_list<int64_t> shape) {
  const auto found = medium.arrays()->find(name);
  if (found == medium.arrays()->end()) {
    fail(ErrorKind::invalid_argument, "the arrays of the {} lack {}; give all that this model's processor makes",
         name_of(medium.kind()), name);
  }
  const auto fits = [](int64_t given, int64_t wanted) { return wanted == kAnyExtent ? given > 0 : given == wanted; };
  if (std::ranges::equal(found->second.shape, shape, fits)) return found->second;
  std::vector<std::string> extents;
  extents.reserve(shape.size());
  for (const int64_t extent : shape) extents.push_back(extent == kAnyExtent ? "any" : std::to_string(extent));
  fail(ErrorKind::invalid_argument, "{} has shape [{}], but this model takes [{}]; use this model's processor", name,
       fmt::join(found->second.shape, ", "), fmt::join(extents, ", "));
}

void allow_arrays(const MediaSource& medium, std::initializer_list<std::string_view> names) {
  for (const auto& [name, array] : *medium.arrays()) {
    if (std::ranges::count(names, name) > 0) continue;
    fail(ErrorKind::invalid_argument, "this model has no use for an array {} with its {}; give only {}", quote(name),
         name_of(medium.kind()), fmt::join(names, ", "));
  }
}

}  // namespace impasto
