#pragma once

#include <memory>
#include <string_view>

#include "grammar/automaton/syntax.hpp"

namespace impasto::grammar {

/// The grammar of the JSON documents that satisfy a schema.
std::unique_ptr<Syntax> compile_json_schema(std::string_view text, bool any_key_order);

}  // namespace impasto::grammar
