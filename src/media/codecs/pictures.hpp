#pragma once

#include <csetjmp>

#include "media/codecs/orientation.hpp"
#include "media/file_format.hpp"

namespace impasto {

struct PictureHeader {
  ImageSize size;  ///< As stored, and within the limits.
  Orientation orientation;
};

struct PictureCodec {
  /// Also refuses a file whose structure shows it to be truncated.
  PictureHeader (*inspect)(const EncodedFile& file);
  /// The first frame as it is stored, without its alpha.
  Image (*decode)(const EncodedFile& file, ImageSize size);
};

extern const PictureCodec kJpegCodec;
extern const PictureCodec kPngCodec;
extern const PictureCodec kWebpCodec;
extern const PictureCodec kGifCodec;
extern const PictureCodec kBmpCodec;

/// Whether `action` ran to its end. libjpeg and libpng report an error by a jump to `exit`, so the action must own
/// nothing that has a destructor.
template <typename Action>
bool completes(std::jmp_buf& exit, const Action& action) {
  if (setjmp(exit) != 0) return false;  // NOLINT(modernize-avoid-setjmp-longjmp)
  action();
  return true;
}

/// Adds a row to a picture that a decoder fills from the top. A file that breaks off then takes little memory.
inline uint8_t* add_row(Image& image) {
  const size_t row = size_t{3} * image.width;
  image.rgb.reserve(row * image.height);
  image.rgb.resize(image.rgb.size() + row);
  return &image.rgb[image.rgb.size() - row];
}

}  // namespace impasto
