#pragma once

#include <string>

#include "text/jinja/syntax.hpp"

namespace impasto::jinja {

/// Runs a parsed template under the thread's Budget. After an error, `line` is its place.
std::string interpret(const Body& body, const Entries& variables, int& line);

}  // namespace impasto::jinja
