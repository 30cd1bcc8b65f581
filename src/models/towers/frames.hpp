#pragma once

#include <span>
#include <vector>

#include "impasto/options.hpp"
#include "media/resize.hpp"

// Decoding for the families whose processors resize once, with torchvision.

namespace impasto {

/// A picture as one frame: fitted into the option resize_shape, and then brought to `size`.
std::vector<Image> read_picture(const MediaSource& picture, const GenerationOptions& options, ImageSize size,
                                Filter filter);
/// These frames of a video, at `size`.
std::vector<Image> read_frames(const MediaSource& video, std::span<const int> indices, ImageSize size, Filter filter);

}  // namespace impasto
