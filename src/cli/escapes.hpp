#pragma once

#include <string>
#include <string_view>

namespace impasto::cli {

/// Decodes \n, \r, \t, \\, \xHH, \uHHHH and \UHHHHHHHH, which are hard to type into a shell. Any other backslash stays.
std::string decode_escapes(std::string_view text);

}  // namespace impasto::cli
