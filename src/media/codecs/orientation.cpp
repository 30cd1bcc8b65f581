#include "media/codecs/orientation.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "media/bytes.hpp"

namespace impasto {
namespace {

/// An EXIF block is a TIFF file, whose first directory lists entries of a tag, a type, a count and a value.
std::optional<uint64_t> exif_code(std::string_view exif) {
  constexpr uint64_t kOrientationTag = 0x0112;
  constexpr uint64_t kLongType = 4;
  if (exif.starts_with("Exif")) exif = slice(exif, 6);
  const auto number = exif.starts_with("II") ? little_endian : big_endian;
  if (number(exif, 2, 2) != 42) return std::nullopt;
  const uint64_t directory = number(exif, 4, 4);
  for (uint64_t i = 0; i < number(exif, directory, 2); ++i) {
    const uint64_t entry = directory + 2 + 12 * i;
    if (number(exif, entry, 2) != kOrientationTag) continue;
    return number(exif, entry + 8, number(exif, entry + 2, 2) == kLongType ? 4 : 2);
  }
  return std::nullopt;
}

uint64_t xmp_code(std::string_view xmp) {
  for (const std::string_view key : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    if (const size_t at = xmp.find(key); at != std::string_view::npos) return byte_at(xmp, at + key.size()) - '0';
  }
  return 1;
}

}  // namespace

Orientation Orientation::from_metadata(std::string_view exif, std::string_view xmp) {
  const uint64_t code = exif_code(exif).value_or(xmp_code(xmp));
  return {.mirror_x = code == 2 || code == 3 || code == 7 || code == 8,
          .mirror_y = code == 3 || code == 4 || code == 6 || code == 7,
          .transpose = code >= 5 && code <= 8};
}

Orientation Orientation::from_matrix(std::span<const int32_t, 9> matrix) {
  // It takes (x, y) to (a x + c y, b x + d y).
  const int64_t a = matrix[0];
  const int64_t b = matrix[1];
  const int64_t c = matrix[3];
  const int64_t d = matrix[4];
  if (std::abs(b) > std::abs(a)) return {.mirror_x = b < 0, .mirror_y = c < 0, .transpose = true};
  return {.mirror_x = a < 0, .mirror_y = d < 0};
}

Image Orientation::upright(Image image) const {
  constexpr int kBand = 32;  // Columns of the result that are filled together, so that their sources stay in the cache.
  if (!mirror_x && !mirror_y && !transpose) return image;
  const ptrdiff_t row = ptrdiff_t{3} * image.width;
  const uint8_t* corner = image.rgb.data() + (mirror_x ? row - 3 : 0) + (mirror_y ? row * (image.height - 1) : 0);
  ptrdiff_t across = mirror_x ? -3 : 3;
  ptrdiff_t down = mirror_y ? -row : row;
  if (transpose) std::swap(across, down);

  const auto [width, height] = upright(ImageSize{image.width, image.height});
  std::vector<uint8_t> rgb(image.rgb.size());
  const int band = transpose ? kBand : width;
  for (int left = 0; left < width; left += band) {
    for (int y = 0; y < height; ++y) {
      uint8_t* out = &rgb[size_t{3} * width * y];
      for (int x = left; x < std::min(left + band, width); ++x)
        std::memcpy(out + 3 * x, corner + y * down + x * across, 3);
    }
  }
  return {width, height, std::move(rgb)};
}

}  // namespace impasto
