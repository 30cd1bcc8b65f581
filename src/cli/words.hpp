#pragma once

#include <string>
#include <string_view>

namespace impasto::cli {

/// The value that a word on the command line stands for. A schema or a grammar may be given by its file's name. In stop
/// texts \n, \r, \t, \\, \xHH, \uHHHH and \UHHHHHHHH, which are hard to type into a shell, are decoded.
std::string resolve_word(std::string_view option, const std::string& word);

}  // namespace impasto::cli
