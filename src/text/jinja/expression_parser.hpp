#pragma once

#include <cstdint>
#include <vector>

#include "text/jinja/syntax.hpp"
#include "text/jinja/token_stream.hpp"

namespace impasto::jinja {

/// Whether a trailing `if` belongs to the expression, or to the tag around it.
enum class InlineIf : uint8_t { allowed, ends_expression };

Expression parse_expression(TokenStream& tokens);

/// One expression, or several that commas make a tuple.
Expression parse_tuple(TokenStream& tokens, InlineIf inline_if = InlineIf::allowed);

/// What can be assigned to: a name, or a tuple of targets.
Expression parse_target(TokenStream& tokens);

/// Applies the filter whose name comes next, and any that follow it after a bar, to `input`.
Expression parse_filters(TokenStream& tokens, Expression input);

}  // namespace impasto::jinja
