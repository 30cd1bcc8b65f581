#pragma once

#include <string>

#include "text/jinja/value.hpp"

// Python's two ways of formatting, with fill, alignment, sign, width, precision and the types s, r, d, x, e, f and g.
namespace impasto::jinja {

/// `pattern % values`
std::string format_with_percent(const Value& pattern, const Value& values);

/// `pattern.format(arguments)`
std::string format_with_braces(const Value& pattern, const Arguments& arguments);

}  // namespace impasto::jinja
