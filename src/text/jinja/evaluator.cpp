#include "text/jinja/evaluator.hpp"

#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"

namespace impasto::jinja {
namespace {

Value make_dict(const Items& keys_and_values) {
  Entries entries;
  for (size_t i = 0; i < keys_and_values.size(); i += 2) set_entry(entries, keys_and_values[i], keys_and_values[i + 1]);
  return Value::dict(std::move(entries));
}

Value make_slice(const Items& parts) { return get_slice(parts[0], parts[1], parts[2], parts[3]); }

Value concatenate(const Items& parts) { return Value::string(join("", parts)); }

Value apply_unary(std::string_view symbol, const Value& operand) {
  if (symbol == "not") return Value::boolean(!operand.truthy());
  return symbol == "-" ? negate(operand) : negate(negate(operand));
}

void add_keyword(Arguments& arguments, const Value& name, const Value& value) {
  if (!name.is_string()) name.refuse_as_not("an argument's name");
  if (find_entry(arguments.keywords, name) != nullptr) refuse("the argument {} is given twice", quote(name.text()));
  arguments.keywords.emplace_back(name, value);
}

void add_spread(Arguments& arguments, std::string_view symbol, const Value& values) {
  if (symbol == "**") {
    for (const auto& [name, value] : values.entries()) add_keyword(arguments, name, value);
  } else {
    const Value all = iterate(values);
    arguments.positional.insert(arguments.positional.end(), all.items().begin(), all.items().end());
  }
}

}  // namespace

Evaluator::~Evaluator() {
  for (const auto& space : namespaces_) space->clear();
}

Value Evaluator::evaluate(const Expression& expression, const Scope& scope) {
  const int outer_line = std::exchange(line_, expression.line);
  const Descent descent;
  Value result = dispatch(expression, scope);
  line_ = outer_line;
  return result;
}

Value Evaluator::filter_block(const Expression& filters, const Value& text, const Scope& scope) {
  if (filters.kind == ExpressionKind::block_text) return text;
  const Descent descent;
  const Value input = filter_block(filters.operands[0], text, scope);
  return require_filter(filters.value.text())(input, arguments_of(filters, scope));
}

Arguments Evaluator::arguments_of(const Expression& callee, const Scope& scope) {
  Arguments arguments;
  HeldMemory held(0);
  for (const Expression& argument : std::span(callee.operands).subspan(1)) {
    const size_t bytes_before = arguments.bytes();
    if (argument.kind == ExpressionKind::keyword) {
      add_keyword(arguments, argument.value, evaluate(argument.operands[0], scope));
    } else if (argument.kind == ExpressionKind::spread) {
      add_spread(arguments, argument.value.text(), evaluate(argument.operands[0], scope));
    } else {
      arguments.positional.push_back(evaluate(argument, scope));
    }
    held.grow(arguments.bytes() - bytes_before);
  }
  return arguments;
}

Value Evaluator::dispatch(const Expression& expression, const Scope& scope) {
  const auto operand = [&](size_t i) { return evaluate(expression.operands[i], scope); };
  switch (expression.kind) {
    case ExpressionKind::constant: return expression.value;
    case ExpressionKind::variable: return look_up(expression.value, scope);
    case ExpressionKind::list: return Value::sequence(evaluate_operands(expression, scope));
    case ExpressionKind::tuple: return Value::sequence(evaluate_operands(expression, scope), Kind::tuple);
    case ExpressionKind::dict: return make_dict(evaluate_operands(expression, scope));
    case ExpressionKind::attribute: return get_attribute(operand(0), expression.value);
    case ExpressionKind::slice: return make_slice(evaluate_operands(expression, scope));
    case ExpressionKind::call:
    case ExpressionKind::filter:
    case ExpressionKind::test: return evaluate_application(expression, scope);
    case ExpressionKind::unary: return apply_unary(expression.value.text(), operand(0));
    case ExpressionKind::item:
    case ExpressionKind::arithmetic:
    case ExpressionKind::logical: return evaluate_binary(expression, scope);
    case ExpressionKind::concatenate: return concatenate(evaluate_operands(expression, scope));
    case ExpressionKind::comparison: return evaluate_comparison(expression, scope);
    case ExpressionKind::conditional: return operand(operand(1).truthy() ? 0 : 2);
    case ExpressionKind::keyword:
    case ExpressionKind::spread:
    case ExpressionKind::block_text: break;
  }
  fail(ErrorKind::internal, "a part of an expression was evaluated on its own");
}

Items Evaluator::evaluate_operands(const Expression& expression, const Scope& scope) {
  const HeldMemory held(expression.operands.size() * sizeof(Value));
  Items values;
  values.reserve(expression.operands.size());
  for (const Expression& operand : expression.operands) values.push_back(evaluate(operand, scope));
  return values;
}

Value Evaluator::look_up(const Value& name, const Scope& scope) {
  if (const Value* value = scope.find(name.text())) return *value;
  if (name.text() == "namespace") {
    return Value::function([this](const Arguments& arguments) { return make_namespace(arguments); });
  }
  return find_global(name.text()).value_or(Value::undefined(name));
}

Value Evaluator::make_namespace(const Arguments& arguments) {
  const auto space = namespaces_.emplace_back(std::make_shared<Namespace>());
  for (const auto& [name, value] : entries_from(arguments)) space->set(name, value);
  return Value::object(space);
}

Value Evaluator::evaluate_application(const Expression& expression, const Scope& scope) {
  const Value subject = evaluate(expression.operands[0], scope);
  const Arguments arguments = arguments_of(expression, scope);
  const HeldMemory held(arguments.bytes());
  if (expression.kind == ExpressionKind::call) return call(subject, arguments);
  const std::string_view name = expression.value.text();
  return (expression.kind == ExpressionKind::filter ? require_filter(name) : require_test(name))(subject, arguments);
}

Value Evaluator::evaluate_binary(const Expression& expression, const Scope& scope) {
  Value left = evaluate(expression.operands[0], scope);
  if (expression.kind == ExpressionKind::logical) {
    return left.truthy() == (expression.value.text() == "or") ? left : evaluate(expression.operands[1], scope);
  }
  const Value right = evaluate(expression.operands[1], scope);
  return expression.kind == ExpressionKind::item ? get_item(left, right)
                                                 : arithmetic(expression.value.text(), left, right);
}

Value Evaluator::evaluate_comparison(const Expression& expression, const Scope& scope) {
  Value left = evaluate(expression.operands[0], scope);
  for (size_t i = 1; i < expression.operands.size(); ++i) {
    Value right = evaluate(expression.operands[i], scope);
    if (!compare(expression.value.items()[i - 1].text(), left, right)) return Value::boolean(false);
    left = std::move(right);
  }
  return Value::boolean(true);
}

}  // namespace impasto::jinja
