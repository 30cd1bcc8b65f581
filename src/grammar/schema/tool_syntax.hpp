#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "grammar/automaton/syntax.hpp"
#include "impasto/tools.hpp"

namespace impasto::grammar {

/// The grammar of a reply that may call tools. `any_key_order` is for the `answer`; arguments always come in any order.
std::unique_ptr<Syntax> compile_tool_calls(const ToolCalling& calling, std::optional<std::string_view> answer,
                                           bool any_key_order);

}  // namespace impasto::grammar
