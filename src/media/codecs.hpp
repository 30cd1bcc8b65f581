#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "media/source.hpp"

// With png_writer.hpp, all that rests on the libraries of IMPASTO_MEDIA.

namespace impasto {

/// Checks what the file's structure shows, without decoding it.
std::shared_ptr<const MediaSource> open_encoded(MediaKind kind, std::string bytes, std::string name);

std::vector<float> convert_rate(std::span<const float> samples, int from, int to);

}  // namespace impasto
