#pragma once

#include <optional>
#include <string_view>

#include "grammar/automaton/char_set.hpp"

namespace impasto::grammar {

/// The characters of a general category, a script or a binary property: "Lu", "Letter", "Script=Greek", "Alphabetic".
std::optional<CharSet> unicode_property(std::string_view name);

/// What \d and \w match in Unicode 16, the version that Rust's regex crate follows.
const CharSet& unicode_digits();
const CharSet& unicode_word();

/// Adds the characters that differ from a member only in case.
CharSet with_other_cases(const CharSet& set);

}  // namespace impasto::grammar
