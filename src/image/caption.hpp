#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "impasto/image.hpp"
#include "impasto/model.hpp"
#include "media/source.hpp"

// The JSON captions that Ideogram 4 was trained on.

namespace impasto::image {

bool is_caption(std::string_view prompt);

/// Where a caption departs from the form. Text that is no JSON is refused.
std::vector<std::string> caption_faults(std::string_view caption);

/// The form as a JSON Schema, which cannot say that a box must have an area.
std::string caption_schema();

/// What the model is to read: the request's own caption, one that `writer` makes of its prompt, or the prompt in a
/// plain wrapper. There may be no writer.
std::string make_caption(const Request& request, ImageSize size, const Model* writer);

}  // namespace impasto::image
