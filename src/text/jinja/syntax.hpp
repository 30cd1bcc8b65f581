#pragma once

#include <cstdint>
#include <vector>

#include "text/jinja/value.hpp"

namespace impasto::jinja {

/// Each comment gives the `value`, then the operands.
enum class ExpressionKind : uint8_t {
  constant,     ///< The value.
  variable,     ///< Its name.
  list,         ///< Nothing; the items.
  tuple,        ///< Nothing; the items.
  dict,         ///< Nothing; keys and values in turn.
  attribute,    ///< The name; the object.
  item,         ///< Nothing; the object, the key.
  slice,        ///< Nothing; the object, start, stop, step.
  call,         ///< Nothing; the function, the arguments.
  filter,       ///< Its name; the input, the arguments.
  test,         ///< Its name; the input, the arguments.
  keyword,      ///< The name of an argument or parameter; its value, if any.
  spread,       ///< "*" or "**"; the list or dict that holds arguments.
  unary,        ///< The symbol; the operand.
  arithmetic,   ///< The symbol; left, right.
  logical,      ///< "and" or "or"; left, right.
  concatenate,  ///< Nothing; the parts.
  comparison,   ///< A list of symbols; what stands around them.
  conditional,  ///< Nothing; the result, the condition, the alternative.
  block_text,   ///< Stands for the rendered body of a `set` or `filter` block.
};

struct Expression {
  ExpressionKind kind;
  int line;
  Value value;
  std::vector<Expression> operands;
  int height = 1;
};

/// Each comment gives the expressions, then the bodies.
enum class StatementKind : uint8_t {
  print,   ///< The value.
  branch,  ///< The conditions; a body for each, then perhaps `else`.
  loop,    ///< The target, the items, perhaps a condition; the body, then perhaps `else`.
  break_loop,
  continue_loop,
  assign,  ///< The target, the value; perhaps a body, which the value then filters.
  filter,  ///< The filters; the body.
  with,    ///< Targets and values in turn; the body.
  macro,   ///< The macro's name as a target, then its parameters; the body.
  call,    ///< The call, then the parameters of `caller`; the body of `caller`.
};

struct Statement;
using Body = std::vector<Statement>;

/// A macro accepts these only if its body mentions them.
struct MacroExtras {
  bool varargs = false;
  bool kwargs = false;
  bool caller = false;
};

struct Statement {
  StatementKind kind;
  int line;
  std::vector<Expression> expressions;
  std::vector<Body> bodies;
  MacroExtras extras;
};

}  // namespace impasto::jinja
