#include "text/jinja/parser.hpp"

#include <algorithm>
#include <initializer_list>

#include "text/jinja/builtins.hpp"
#include "text/jinja/expression_parser.hpp"

namespace impasto::jinja {
namespace {

bool mentions(const Expression& expression, std::string_view name) {
  if (expression.kind == ExpressionKind::variable) return expression.value.text() == name;
  return std::ranges::any_of(expression.operands, [&](const Expression& operand) { return mentions(operand, name); });
}

bool mentions(const Body& body, std::string_view name) {
  const auto in_part = [&](const auto& part) { return mentions(part, name); };
  return std::ranges::any_of(body, [&](const Statement& statement) {
    return std::ranges::any_of(statement.expressions, in_part) || std::ranges::any_of(statement.bodies, in_part);
  });
}

// As in Jinja, an unknown filter or test under an `if` is an error only once it is reached.
void require_known_names(const Expression& expression, int& line) {
  if (expression.kind == ExpressionKind::conditional) return;
  line = expression.line;
  if (expression.kind == ExpressionKind::filter) require_filter(expression.value.text());
  if (expression.kind == ExpressionKind::test) require_test(expression.value.text());
  for (const Expression& operand : expression.operands) require_known_names(operand, line);
}

void require_known_names(const Body& body, int& line) {
  for (const Statement& statement : body) {
    if (statement.kind == StatementKind::branch) continue;
    for (const Expression& expression : statement.expressions) require_known_names(expression, line);
    for (const Body& inner : statement.bodies) require_known_names(inner, line);
  }
}

class Parser {
 public:
  explicit Parser(TokenStream& tokens) : tokens_(tokens) {}

  /// Stops before a tag named in `ends`, or at the end of the template.
  Body parse_statements(std::initializer_list<std::string_view> ends) {
    Body body;
    while (tokens_.peek().kind != TokenKind::end) {
      if (tokens_.at("{%") && std::ranges::any_of(ends, [&](std::string_view end) { return tokens_.at(end, 1); }))
        break;
      body.push_back(parse_statement());
    }
    return body;
  }

 private:
  Statement parse_statement() {
    Statement statement{StatementKind::print, tokens_.line()};
    if (tokens_.skip("{{")) {
      statement.expressions.push_back(parse_tuple(tokens_));
      tokens_.expect("}}");
    } else if (tokens_.skip("{%")) {
      parse_tag(statement);
      tokens_.expect("%}");
    } else {
      statement.expressions.push_back({ExpressionKind::constant, statement.line, Value::string(tokens_.take().text)});
    }
    return statement;
  }

  void parse_tag(Statement& statement) {
    const Value name = tokens_.expect_name();
    const std::string_view tag = name.text();
    if (tag == "if") {
      parse_if(statement);
    } else if (tag == "for") {
      parse_for(statement);
    } else if (tag == "break" || tag == "continue") {
      if (!in_loop_) refuse("'{}' is outside a loop", tag);
      statement.kind = tag == "break" ? StatementKind::break_loop : StatementKind::continue_loop;
    } else if (tag == "set") {
      parse_set(statement);
    } else if (tag == "filter") {
      statement.kind = StatementKind::filter;
      statement.expressions.push_back(parse_filters(tokens_, {ExpressionKind::block_text, statement.line}));
      parse_body(statement, {"endfilter"});
    } else if (tag == "with") {
      parse_with(statement);
    } else if (tag == "generation") {  // marks the assistant's text for training; to a prompt it is only a scope
      statement.kind = StatementKind::with;
      parse_function_body(statement, "endgeneration");
    } else if (tag == "macro") {
      parse_macro(statement);
    } else if (tag == "call") {
      parse_call(statement);
    } else if (tag.starts_with("end") || tag == "else" || tag == "elif") {
      refuse("the tag {} is out of place", quote(tag));
    } else {
      refuse_unsupported("the tag " + quote(tag));
    }
  }

  /// Adds the body that follows the current tag, and returns which of `ends` closed it.
  std::string_view parse_body(Statement& statement, std::initializer_list<std::string_view> ends) {
    tokens_.skip(":");
    tokens_.expect("%}");
    statement.bodies.push_back(tokens_.nested([&] { return parse_statements(ends); }));
    if (!tokens_.skip("{%")) {
      tokens_.blame_line(statement.line);
      refuse("this tag has no '{}'", *ends.begin());
    }
    return tokens_.take().text;
  }

  void parse_if(Statement& statement) {
    statement.kind = StatementKind::branch;
    std::string_view end = "elif";
    while (end == "elif") {
      statement.expressions.push_back(parse_tuple(tokens_, InlineIf::ends_expression));
      end = parse_body(statement, {"endif", "elif", "else"});
    }
    if (end == "else") parse_body(statement, {"endif"});
  }

  void parse_for(Statement& statement) {
    statement.kind = StatementKind::loop;
    statement.expressions.push_back(parse_target(tokens_));
    tokens_.expect("in");
    statement.expressions.push_back(parse_tuple(tokens_, InlineIf::ends_expression));
    if (tokens_.skip("if")) statement.expressions.push_back(parse_expression(tokens_));
    if (tokens_.at("recursive")) refuse_unsupported("a 'recursive' loop");
    const bool outer = std::exchange(in_loop_, true);
    const std::string_view end = parse_body(statement, {"endfor", "else"});
    in_loop_ = outer;
    if (end == "else") parse_body(statement, {"endfor"});
  }

  void parse_set(Statement& statement) {
    statement.kind = StatementKind::assign;
    Expression target = parse_target(tokens_);
    if (target.kind == ExpressionKind::variable && tokens_.skip(".")) {
      target = {ExpressionKind::attribute, statement.line, tokens_.expect_name(), {target}};
    }
    statement.expressions.push_back(std::move(target));
    if (tokens_.skip("=")) {
      statement.expressions.push_back(parse_tuple(tokens_));
      return;
    }
    const Expression text{ExpressionKind::block_text, statement.line};
    statement.expressions.push_back(tokens_.skip("|") ? parse_filters(tokens_, text) : text);
    parse_body(statement, {"endset"});
  }

  void parse_with(Statement& statement) {
    statement.kind = StatementKind::with;
    while (!tokens_.at("%}")) {
      if (!statement.expressions.empty()) tokens_.expect(",");
      statement.expressions.push_back(parse_target(tokens_));
      tokens_.expect("=");
      statement.expressions.push_back(parse_expression(tokens_));
    }
    parse_body(statement, {"endwith"});
  }

  void parse_macro(Statement& statement) {
    statement.kind = StatementKind::macro;
    statement.expressions.push_back({ExpressionKind::variable, statement.line, tokens_.expect_name()});
    parse_parameters(statement);
    parse_function_body(statement, "endmacro");
  }

  void parse_call(Statement& statement) {
    statement.kind = StatementKind::call;
    if (tokens_.at("(")) parse_parameters(statement);
    statement.expressions.insert(statement.expressions.begin(), parse_expression(tokens_));
    if (statement.expressions[0].kind != ExpressionKind::call) refuse("'call' must be followed by a call");
    parse_function_body(statement, "endcall");
  }

  void parse_parameters(Statement& statement) {
    tokens_.expect("(");
    for (bool first = true; !tokens_.skip(")"); first = false) {
      if (!first) tokens_.expect(",");
      Expression parameter{ExpressionKind::keyword, tokens_.line(), tokens_.expect_name()};
      if (tokens_.skip("=")) {
        parameter.operands.push_back(parse_expression(tokens_));
      } else if (!first && !statement.expressions.back().operands.empty()) {
        refuse("the parameter {} needs a default, as the one before it has", quote(parameter.value.text()));
      }
      statement.expressions.push_back(std::move(parameter));
    }
  }

  void parse_function_body(Statement& statement, std::string_view end) {
    const bool outer = std::exchange(in_loop_, false);
    parse_body(statement, {end});
    in_loop_ = outer;
    const auto uses = [&](std::string_view name) {
      const auto declares = [&](const Expression& parameter) {
        return parameter.kind == ExpressionKind::keyword && parameter.value.text() == name;
      };
      return mentions(statement.bodies[0], name) && std::ranges::none_of(statement.expressions, declares);
    };
    statement.extras = {uses("varargs"), uses("kwargs"), uses("caller")};
  }

  TokenStream& tokens_;
  bool in_loop_ = false;
};

}  // namespace

Body parse(std::string_view source, int& line) {
  const std::string normalized = normalize_source(source);
  TokenStream tokens(tokenize(normalized, line), line);
  Body body = Parser(tokens).parse_statements({});
  require_known_names(body, line);
  return body;
}

}  // namespace impasto::jinja
