#pragma once

#include <string_view>

#include "text/jinja/syntax.hpp"

namespace impasto::jinja {

/// Parses a template, which must be valid UTF-8. After an error, `line` is its place.
Body parse(std::string_view source, int& line);

}  // namespace impasto::jinja
