#pragma once

#include <span>
#include <string>

#include "impasto/media.hpp"

namespace impasto {

struct PngText {
  std::string keyword;  ///< 1 to 79 ASCII characters.
  std::string text;     ///< UTF-8.
};

/// The bytes of an RGB PNG file, with an iTXt chunk for each text.
std::string encode_png(const Image& image, std::span<const PngText> texts = {});

}  // namespace impasto
