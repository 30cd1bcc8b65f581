#pragma once

#include "media/source.hpp"

namespace impasto::image {

/// The size at which klein reads a picture: at most 1024 by 1024 pixels in area, and in whole tokens. One that is too
/// small or too narrow is refused.
ImageSize reference_size(const Media& picture);
/// Shrunk if need be, and cut to that size around its middle.
Image read_reference(const Media& picture);

}  // namespace impasto::image
