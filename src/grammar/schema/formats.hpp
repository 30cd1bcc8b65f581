#pragma once

#include <optional>
#include <string_view>

#include "grammar/automaton/terms.hpp"

namespace impasto::grammar {

/// A set of strings. Validators differ on the edges of a format, so there are two bounds, as there are for Numbers.
struct Strings {
  Term surely = kAnything;
  Term possibly = kAnything;
};

/// The strings of a JSON Schema `format`, or nullopt for one that is not known.
std::optional<Strings> compile_format(Terms& terms, std::string_view name);

}  // namespace impasto::grammar
