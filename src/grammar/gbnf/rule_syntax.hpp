#pragma once

#include <memory>

#include "grammar/automaton/syntax.hpp"
#include "grammar/gbnf/parser.hpp"

namespace impasto::grammar {

/// Rules with no recursion in them become terms; only the others use the stack. Refuses left recursion.
std::unique_ptr<Syntax> rule_syntax(Rules rules);

/// The grammar of a single term.
std::unique_ptr<Syntax> regular_syntax(Terms terms, Term term);

}  // namespace impasto::grammar
