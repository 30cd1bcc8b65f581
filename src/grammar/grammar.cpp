#include "grammar/grammar.hpp"

#include <utility>

#include "core/error.hpp"
#include "core/utf8.hpp"
#include "grammar/automaton/automaton.hpp"
#include "grammar/gbnf/parser.hpp"
#include "grammar/gbnf/rule_syntax.hpp"
#include "grammar/regex/regex.hpp"
#include "grammar/schema/json_syntax.hpp"
#include "grammar/schema/tool_syntax.hpp"

namespace impasto::grammar {
namespace {

void require_size(size_t bytes, std::string_view what) {
  if (bytes <= kMostSourceBytes) return;
  fail(ErrorKind::invalid_argument, "{} has {} bytes, over the limit of {}; shorten it", what, bytes, kMostSourceBytes);
}

std::string_view checked(std::string_view text, std::string_view what) {
  require_size(text.size(), what);
  require_utf8(text, what);
  return without_bom(text);
}

std::shared_ptr<const Syntax> satisfiable(std::unique_ptr<Syntax> syntax, std::string_view what) {
  Automaton automaton(syntax->clone());
  if (automaton.start() == kDead) fail(ErrorKind::invalid_argument, "{} is unsatisfiable: no text matches it", what);
  if (automaton.cost(automaton.start()) > kMostClosingBytes) {
    fail(ErrorKind::invalid_argument,
         "the shortest text that matches {} is over the limit of {} bytes; lower its minimums", what,
         kMostClosingBytes);
  }
  automaton.row(automaton.start());  // so that a constraint too complex to read its first byte is refused now
  return syntax;
}

}  // namespace

Grammar::Grammar(std::shared_ptr<const Syntax> syntax) : syntax_(std::move(syntax)) {}

Grammar Grammar::json_schema(std::string_view text, bool any_key_order) {
  constexpr std::string_view kWhat = "the JSON schema";
  return Grammar(satisfiable(compile_json_schema(checked(text, kWhat), any_key_order), kWhat));
}

Grammar Grammar::regex(std::string_view pattern) {
  constexpr std::string_view kWhat = "the regular expression";
  Terms terms(Spelling::utf8);
  const Term term = compile_regex(terms, checked(pattern, kWhat), Dialect::rust, kWhat);
  return Grammar(satisfiable(regular_syntax(std::move(terms), term), kWhat));
}

Grammar Grammar::choice(std::span<const std::string> options) {
  constexpr std::string_view kWhat = "the list of choices";
  if (options.empty()) fail(ErrorKind::invalid_argument, "{} is empty; give at least one", kWhat);
  size_t bytes = 0;
  for (const std::string& option : options) bytes += option.size();
  require_size(bytes, kWhat);
  Terms terms(Spelling::utf8);
  std::vector<Term> literals;
  for (const std::string& option : options) {
    require_utf8(option, fmt::format("choice {}", literals.size() + 1));
    literals.push_back(terms.literal(option));
  }
  const Term term = terms.any_of(std::move(literals));
  return Grammar(satisfiable(regular_syntax(std::move(terms), term), kWhat));
}

Grammar Grammar::gbnf(std::string_view text) {
  constexpr std::string_view kWhat = "the grammar";
  return Grammar(satisfiable(rule_syntax(parse_gbnf(checked(text, kWhat))), kWhat));
}

Grammar Grammar::tool_calls(const ToolCalling& calling, const std::optional<std::string>& answer, bool any_key_order) {
  constexpr std::string_view kWhat = "the list of tools";
  if (calling.tools.empty()) fail(ErrorKind::invalid_argument, "{} is empty; give at least one", kWhat);
  size_t bytes = 0;
  for (const Tool& tool : calling.tools) bytes += tool.name.size() + checked(tool.parameters, kWhat).size();
  require_size(bytes, kWhat);
  const auto schema = answer ? std::optional(checked(*answer, "the JSON schema")) : std::nullopt;
  return Grammar(satisfiable(compile_tool_calls(calling, schema, any_key_order), kWhat));
}

const std::vector<std::string>& Grammar::warnings() const { return syntax_->warnings; }

}  // namespace impasto::grammar
