#pragma once

#include <optional>
#include <string_view>

#include "grammar/automaton/terms.hpp"

namespace impasto::grammar {

/// The strings of a JSON Schema `format`, or nullopt for one that is not known.
std::optional<Term> compile_format(Terms& terms, std::string_view name);

}  // namespace impasto::grammar
