#include "text/jinja/expression_parser.hpp"

#include <algorithm>
#include <initializer_list>

namespace impasto::jinja {
namespace {

using enum ExpressionKind;

void add(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMostExpressionHeight) {
    refuse("an expression chains more than the limit of {} operations", kMostExpressionHeight);
  }
  parent.operands.push_back(std::move(operand));
}

bool at_any(const TokenStream& tokens, std::initializer_list<std::string_view> texts) {
  return std::ranges::any_of(texts, [&](std::string_view text) { return tokens.at(text); });
}

/// One method for each level of Jinja's precedence, loosest first.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  template <typename ParseItem>
  Expression parse_tuple(ParseItem parse_item) {
    Expression first = parse_item();
    if (!tokens_.at(",")) return first;
    Expression result = make(tuple, {}, std::move(first));
    while (tokens_.skip(",") && !at_any(tokens_, {"}}", "%}", ")", "in"})) add(result, parse_item());
    return result;
  }

  Expression parse_conditional() {
    return tokens_.nested([&] {
      Expression result = parse_or();
      while (tokens_.skip("if")) {
        result = make(conditional, {}, std::move(result));
        add(result, parse_or());
        add(result, tokens_.skip("else") ? parse_conditional() : make(constant));
      }
      return result;
    });
  }

  Expression parse_or() { return parse_binary(logical, {"or"}, &ExpressionParser::parse_and); }

  Expression parse_filter(Expression input) {
    Expression result = make(filter, tokens_.expect_name(), std::move(input));
    if (tokens_.skip("(")) parse_arguments(result);
    return result;
  }

  Expression parse_target() {
    if (!tokens_.skip("(")) return make(variable, tokens_.expect_name());
    Expression inner = tokens_.nested([&] { return jinja::parse_target(tokens_); });
    tokens_.expect(")");
    return inner;
  }

 private:
  using Level = Expression (ExpressionParser::*)();

  Expression make(ExpressionKind kind, Value value = {}) const { return {kind, tokens_.line(), std::move(value)}; }

  Expression make(ExpressionKind kind, Value value, Expression operand) const {
    Expression result = make(kind, std::move(value));
    add(result, std::move(operand));
    return result;
  }

  Value take_symbol() { return Value::string(tokens_.take().text); }

  Expression parse_binary(ExpressionKind kind, std::initializer_list<std::string_view> symbols, Level operand) {
    Expression result = (this->*operand)();
    while (at_any(tokens_, symbols)) {
      result = make(kind, take_symbol(), std::move(result));
      add(result, (this->*operand)());
    }
    return result;
  }

  Expression parse_and() { return parse_binary(logical, {"and"}, &ExpressionParser::parse_not); }

  Expression parse_not() {
    if (!tokens_.at("not")) return parse_comparison();
    Expression result = make(unary, take_symbol());
    add(result, tokens_.nested([&] { return parse_not(); }));
    return result;
  }

  bool at_comparison() const {
    return at_any(tokens_, {"==", "!=", "<", "<=", ">", ">=", "in"}) || (tokens_.at("not") && tokens_.at("in", 1));
  }

  Expression parse_comparison() {
    Expression first = parse_sum();
    if (!at_comparison()) return first;
    Expression result = make(comparison, {}, std::move(first));
    Items symbols;
    while (at_comparison()) {
      symbols.push_back(tokens_.skip("not") && tokens_.skip("in") ? Value::string("not in") : take_symbol());
      add(result, parse_sum());
    }
    result.value = Value::sequence(std::move(symbols));
    return result;
  }

  Expression parse_sum() { return parse_binary(arithmetic, {"+", "-"}, &ExpressionParser::parse_concatenation); }

  Expression parse_concatenation() {
    Expression first = parse_product();
    if (!tokens_.at("~")) return first;
    Expression result = make(concatenate, {}, std::move(first));
    while (tokens_.skip("~")) add(result, parse_product());
    return result;
  }

  Expression parse_product() { return parse_binary(arithmetic, {"*", "/", "//", "%"}, &ExpressionParser::parse_power); }

  Expression parse_power() { return parse_binary(arithmetic, {"**"}, &ExpressionParser::parse_filtered); }

  Expression parse_filtered() {
    Expression result = parse_signed();
    while (true) {
      if (tokens_.skip("|")) {
        result = parse_filter(std::move(result));
      } else if (tokens_.skip("is")) {
        result = parse_test(std::move(result));
      } else if (tokens_.skip("(")) {
        result = parse_call(std::move(result));
      } else {
        return result;
      }
    }
  }

  Expression parse_test(Expression input) {
    const bool negated = tokens_.skip("not");
    Expression result = make(test, tokens_.expect_name(), std::move(input));
    const bool at_value = tokens_.peek().kind != TokenKind::symbol || at_any(tokens_, {"[", "{"});
    if (tokens_.skip("(")) {
      parse_arguments(result);
    } else if (at_value && !at_any(tokens_, {"else", "or", "and"})) {
      add(result, parse_postfix());
    }
    if (negated) return make(unary, Value::string("not"), std::move(result));
    return result;
  }

  Expression parse_signed() {
    if (!at_any(tokens_, {"-", "+"})) return parse_postfix();
    Expression result = make(unary, take_symbol());
    add(result, tokens_.nested([&] { return parse_signed(); }));
    return result;
  }

  Expression parse_postfix() {
    Expression result = parse_primary();
    while (true) {
      if (tokens_.skip(".")) {
        result = parse_attribute(std::move(result));
      } else if (tokens_.skip("[")) {
        result = parse_subscript(std::move(result));
      } else if (tokens_.skip("(")) {
        result = parse_call(std::move(result));
      } else {
        return result;
      }
    }
  }

  Expression parse_attribute(Expression object) {
    if (tokens_.peek().kind != TokenKind::number) return make(attribute, tokens_.expect_name(), std::move(object));
    Expression result = make(item, {}, std::move(object));
    add(result, parse_primary());
    return result;
  }

  Expression parse_subscript(Expression object) {
    const auto parse_bound = [&] {
      return at_any(tokens_, {":", "]"}) ? make(constant, Value::none()) : parse_conditional();
    };
    Expression result = make(item, {}, std::move(object));
    add(result, parse_bound());
    if (tokens_.skip(":")) {
      result.kind = slice;
      add(result, parse_bound());
      add(result, tokens_.skip(":") ? parse_bound() : make(constant, Value::none()));
    }
    tokens_.expect("]");
    return result;
  }

  Expression parse_call(Expression function) {
    Expression result = make(call, {}, std::move(function));
    parse_arguments(result);
    return result;
  }

  template <typename ParseItem>
  void parse_until(std::string_view closing, ParseItem parse_item) {
    while (!tokens_.at(closing)) {
      parse_item();
      if (!tokens_.skip(",")) break;
    }
    tokens_.expect(closing);
  }

  void parse_arguments(Expression& callee) {
    parse_until(")", [&] {
      if (const bool spreads = at_any(tokens_, {"*", "**"}); spreads || tokens_.at("=", 1)) {
        Expression argument = spreads ? make(spread, take_symbol()) : make(keyword, tokens_.expect_name());
        if (!spreads) tokens_.expect("=");
        add(argument, parse_conditional());
        add(callee, std::move(argument));
      } else if (callee.operands.back().kind == keyword) {
        tokens_.refuse_next("another named argument");
      } else {
        add(callee, parse_conditional());
      }
    });
  }

  Expression parse_primary() {
    if (tokens_.peek().kind == TokenKind::name) return parse_name();
    if (tokens_.peek().kind == TokenKind::number) return make(constant, tokens_.take().value);
    if (tokens_.peek().kind == TokenKind::string) return parse_strings();
    Expression result = make(tuple);
    if (tokens_.skip("(")) {
      if (!tokens_.at(")")) result = jinja::parse_tuple(tokens_);
      tokens_.expect(")");
    } else if (tokens_.skip("[")) {
      result.kind = list;
      parse_until("]", [&] { add(result, parse_conditional()); });
    } else if (tokens_.skip("{")) {
      result.kind = dict;
      parse_until("}", [&] {
        add(result, parse_conditional());
        tokens_.expect(":");
        add(result, parse_conditional());
      });
    } else {
      tokens_.refuse_next("an expression");
    }
    return result;
  }

  Expression parse_name() {
    if (tokens_.skip("true") || tokens_.skip("True")) return make(constant, Value::boolean(true));
    if (tokens_.skip("false") || tokens_.skip("False")) return make(constant, Value::boolean(false));
    if (tokens_.skip("none") || tokens_.skip("None")) return make(constant, Value::none());
    return make(variable, tokens_.expect_name());
  }

  Expression parse_strings() {
    std::string text;
    while (tokens_.peek().kind == TokenKind::string) text += tokens_.take().value.text();
    return make(constant, Value::string(text));
  }

  TokenStream& tokens_;
};

}  // namespace

Expression parse_expression(TokenStream& tokens) { return ExpressionParser(tokens).parse_conditional(); }

Expression parse_tuple(TokenStream& tokens, InlineIf inline_if) {
  ExpressionParser parser(tokens);
  return parser.parse_tuple(
      [&] { return inline_if == InlineIf::allowed ? parser.parse_conditional() : parser.parse_or(); });
}

Expression parse_target(TokenStream& tokens) {
  ExpressionParser parser(tokens);
  return parser.parse_tuple([&] { return parser.parse_target(); });
}

Expression parse_filters(TokenStream& tokens, Expression input) {
  ExpressionParser parser(tokens);
  input = parser.parse_filter(std::move(input));
  while (tokens.skip("|")) input = parser.parse_filter(std::move(input));
  return input;
}

}  // namespace impasto::jinja
