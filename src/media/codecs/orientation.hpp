#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "media/source.hpp"

namespace impasto {

/// What puts stored pixels upright: first the mirrors, then the swap of rows and columns.
struct Orientation {
  bool mirror_x = false;
  bool mirror_y = false;
  bool transpose = false;

  /// From a picture's EXIF block, or failing that from its XMP. Either may be empty or damaged.
  static Orientation from_metadata(std::string_view exif, std::string_view xmp);
  /// From a video's 3x3 display matrix, to the nearest right angle.
  static Orientation from_matrix(std::span<const int32_t, 9> matrix);

  ImageSize upright(ImageSize size) const { return transpose ? ImageSize{size.height, size.width} : size; }
  Image upright(Image image) const;
};

}  // namespace impasto
