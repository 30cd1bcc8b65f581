#pragma once

#include <cstdint>
#include <string_view>

#include "grammar/automaton/terms.hpp"

namespace impasto::grammar {

enum class Dialect : uint8_t {
  rust,  ///< The regex crate's, with Unicode classes. The pattern must match the whole text.
  ecma,  ///< ECMA-262's, as in JSON Schema. The pattern may match anywhere in the text.
};

/// `pattern` must be valid UTF-8; `what` names it in refusals.
Term compile_regex(Terms& terms, std::string_view pattern, Dialect dialect, std::string_view what);

}  // namespace impasto::grammar
