#include "text/jinja/interpreter.hpp"

#include <algorithm>
#include <span>

#include "text/jinja/evaluator.hpp"
#include "text/jinja/loop.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"

namespace impasto::jinja {
namespace {

enum class Flow : uint8_t { onward, break_loop, continue_loop };

std::optional<Value> take_keyword(Entries& keywords, std::string_view name) {
  spend(keywords.size());
  const auto found = std::ranges::find_if(keywords, [&](const auto& entry) { return entry.first.text() == name; });
  if (found == keywords.end()) return std::nullopt;
  Value value = std::move(found->second);
  keywords.erase(found);
  return value;
}

/// Sets whichever of `caller`, `varargs` and `kwargs` a macro uses, and refuses the arguments that are left over.
void bind_extras(const MacroExtras& extras, Items positional, Entries keywords, Scope& scope) {
  if (extras.caller) {
    scope.set("caller", take_keyword(keywords, "caller").value_or(Value::undefined(Value::string("caller"))));
  }
  if (!extras.varargs && !positional.empty()) refuse("a macro got more arguments than it has parameters");
  if (!extras.kwargs && !keywords.empty()) {
    refuse("a macro got the surplus or unknown argument {}", quote(keywords[0].first.text()));
  }
  if (extras.varargs) scope.set("varargs", Value::sequence(std::move(positional), Kind::tuple));
  if (extras.kwargs) scope.set("kwargs", Value::dict(std::move(keywords)));
}

class Interpreter {
 public:
  explicit Interpreter(int& line) : line_(line), evaluator_(line) {}

  Flow run(const Body& body, Scope& scope, Buffer& out) {
    const Descent descent;
    for (const Statement& statement : body) {
      line_ = statement.line;
      if (const Flow flow = execute(statement, scope, out); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

 private:
  Flow execute(const Statement& statement, Scope& scope, Buffer& out) {
    switch (statement.kind) {
      case StatementKind::print: print(out, evaluator_.evaluate(statement.expressions[0], scope)); break;
      case StatementKind::branch: return run_branch(statement, scope, out);
      case StatementKind::loop: return run_loop(statement, scope, out);
      case StatementKind::break_loop: return Flow::break_loop;
      case StatementKind::continue_loop: return Flow::continue_loop;
      case StatementKind::assign:
        if (!statement.bodies.empty()) return run_captured(statement, scope, out);
        assign(statement.expressions[0], evaluator_.evaluate(statement.expressions[1], scope), scope);
        break;
      case StatementKind::filter: return run_captured(statement, scope, out);
      case StatementKind::with: return run_with(statement, scope, out);
      case StatementKind::macro: assign(statement.expressions[0], make_macro(statement, scope), scope); break;
      case StatementKind::call: run_call(statement, scope, out); break;
    }
    return Flow::onward;
  }

  void assign(const Expression& target, const Value& value, Scope& scope) {
    spend(1);
    if (target.kind == ExpressionKind::variable) {
      scope.set(target.value.text(), value);
    } else if (target.kind == ExpressionKind::attribute) {
      const Value object = evaluator_.evaluate(target.operands[0], scope);
      auto* space = object.as<Namespace>();
      if (space == nullptr) object.refuse_as_not("a namespace to assign to");
      space->set(target.value, value);
    } else {
      const Value parts = iterate(value);
      if (parts.length() != target.operands.size()) {
        refuse("cannot unpack {} values into {} names", parts.length(), target.operands.size());
      }
      for (size_t i = 0; i < parts.length(); ++i) assign(target.operands[i], parts.items()[i], scope);
    }
  }

  Flow run_branch(const Statement& statement, Scope& scope, Buffer& out) {
    size_t taken = 0;
    while (taken < statement.expressions.size() && !evaluator_.evaluate(statement.expressions[taken], scope).truthy()) {
      ++taken;
    }
    return taken < statement.bodies.size() ? run(statement.bodies[taken], scope, out) : Flow::onward;
  }

  std::shared_ptr<Loop> start_loop(const Statement& statement, const Scope& scope) {
    Loop::Condition condition;
    if (statement.expressions.size() == 3) {
      condition = [this, &statement, &scope](const Value& item) {
        Scope inner(&scope);
        assign(statement.expressions[0], item, inner);
        return evaluator_.evaluate(statement.expressions[2], inner).truthy();
      };
    }
    return std::make_shared<Loop>(iterate(evaluator_.evaluate(statement.expressions[1], scope)), std::move(condition));
  }

  Flow run_loop(const Statement& statement, Scope& scope, Buffer& out) {
    const std::shared_ptr<Loop> loop = start_loop(statement, scope);
    const std::unique_ptr<Loop, void (*)(Loop*)> finish_on_exit(loop.get(), [](Loop* ended) { ended->finish(); });
    bool reached_end_of_body = false;  // Jinja runs `else` even after passes that `break` or `continue` cut short
    while (const Value* item = loop->advance()) {
      line_ = statement.line;
      Scope inner(&scope);
      inner.set("loop", Value::object(loop));
      assign(statement.expressions[0], *item, inner);
      const Flow flow = run(statement.bodies[0], inner, out);
      if (flow == Flow::break_loop) break;
      reached_end_of_body = reached_end_of_body || flow == Flow::onward;
    }
    if (reached_end_of_body || statement.bodies.size() == 1) return Flow::onward;
    Scope inner(&scope);
    return run(statement.bodies[1], inner, out);
  }

  /// A `set` block or a `filter` block.
  Flow run_captured(const Statement& statement, Scope& scope, Buffer& out) {
    Scope inner(&scope);
    Buffer text;
    if (const Flow flow = run(statement.bodies[0], inner, text); flow != Flow::onward) return flow;
    line_ = statement.line;
    const Value result = evaluator_.filter_block(statement.expressions.back(), Value::string(text.take()), inner);
    if (statement.kind == StatementKind::assign) {
      assign(statement.expressions[0], result, scope);
    } else {
      out += result.text();
    }
    return Flow::onward;
  }

  Flow run_with(const Statement& statement, Scope& scope, Buffer& out) {
    Scope inner(&scope);
    for (size_t i = 0; i < statement.expressions.size(); i += 2) {
      assign(statement.expressions[i], evaluator_.evaluate(statement.expressions[i + 1], scope), inner);
    }
    return run(statement.bodies[0], inner, out);
  }

  void run_call(const Statement& statement, Scope& scope, Buffer& out) {
    const Expression& invocation = statement.expressions[0];
    const Value function = evaluator_.evaluate(invocation.operands[0], scope);
    Arguments arguments = evaluator_.arguments_of(invocation, scope);
    set_entry(arguments.keywords, Value::string("caller"), make_macro(statement, scope));
    const HeldMemory held(arguments.bytes());
    print(out, call(function, arguments));
  }

  Value make_macro(const Statement& macro, Scope& scope) {
    return Value::function([this, &macro, handle = scope.handle()](const Arguments& arguments) {
      const auto home = handle.lock();
      if (!home) refuse_unsupported("calling a macro after the block that defined it has ended");
      const int call_line = line_;
      Scope inner(*home);
      bind_parameters(macro, arguments, inner);
      Buffer text;
      run(macro.bodies[0], inner, text);
      line_ = call_line;
      return Value::string(text.take());
    });
  }

  void bind_parameters(const Statement& macro, const Arguments& arguments, Scope& scope) {
    auto next = arguments.positional.begin();
    Entries keywords = arguments.keywords;
    std::vector<const Expression*> defaulted;
    for (const Expression& parameter : std::span(macro.expressions).subspan(1)) {
      spend(1);
      const std::string_view name = parameter.value.text();
      const std::optional<Value> given = next != arguments.positional.end() ? *next++ : take_keyword(keywords, name);
      scope.set(name, given.value_or(Value::undefined(parameter.value)));
      if (!given && !parameter.operands.empty()) defaulted.push_back(&parameter);
    }
    bind_extras(macro.extras, Items(next, arguments.positional.end()), std::move(keywords), scope);
    // Defaults come last, since they may read any parameter.
    for (const Expression* parameter : defaulted) {
      scope.set(parameter->value.text(), evaluator_.evaluate(parameter->operands[0], scope));
    }
  }

  int& line_;
  Evaluator evaluator_;
};

}  // namespace

std::string interpret(const Body& body, const Entries& variables, int& line) {
  Interpreter interpreter(line);
  Scope scope(nullptr);
  for (const auto& [name, value] : variables) scope.set(name.text(), value);
  Buffer out;
  interpreter.run(body, scope, out);
  return out.take();
}

}  // namespace impasto::jinja
