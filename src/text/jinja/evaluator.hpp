#pragma once

#include <memory>
#include <vector>

#include "text/jinja/scope.hpp"
#include "text/jinja/syntax.hpp"

namespace impasto::jinja {

/// Gives the values of expressions during one rendering. After an error, `line` is its place.
class Evaluator {
 public:
  explicit Evaluator(int& line) : line_(line) {}
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;
  ~Evaluator();

  Value evaluate(const Expression& expression, const Scope& scope);

  /// Evaluates the filters of a `set` or `filter` block whose body gave `text`.
  Value filter_block(const Expression& filters, const Value& text, const Scope& scope);

  /// The arguments of a call, filter or test.
  Arguments arguments_of(const Expression& callee, const Scope& scope);

 private:
  Value dispatch(const Expression& expression, const Scope& scope);
  Items evaluate_operands(const Expression& expression, const Scope& scope);
  Value look_up(const Value& name, const Scope& scope);
  Value make_namespace(const Arguments& arguments);
  Value evaluate_application(const Expression& expression, const Scope& scope);
  Value evaluate_binary(const Expression& expression, const Scope& scope);
  Value evaluate_comparison(const Expression& expression, const Scope& scope);

  int& line_;
  std::vector<std::shared_ptr<Namespace>> namespaces_;
};

}  // namespace impasto::jinja
