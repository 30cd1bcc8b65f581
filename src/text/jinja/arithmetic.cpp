#include <algorithm>
#include <cmath>
#include <list>
#include <numeric>

#include "text/jinja/builtins.hpp"
#include "text/jinja/format.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/strings.hpp"

namespace impasto::jinja {
namespace {

[[noreturn]] void refuse_large_integer() { refuse_unsupported("an integer beyond 64 bits"); }

[[noreturn]] void refuse_operands(std::string_view symbol, const Value& left, const Value& right) {
  refuse("'{}' does not apply to {} and {}", symbol, left.describe(), right.describe());
}

int64_t multiply(int64_t left, int64_t right) {
  int64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) refuse_large_integer();
  return product;
}

int64_t power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent != 0; exponent /= 2) {
    if (exponent % 2 != 0) result = multiply(result, base);
    if (exponent > 1) base = multiply(base, base);
  }
  return result;
}

int64_t integer_arithmetic(std::string_view symbol, int64_t left, int64_t right) {
  if (symbol == "*") return multiply(left, right);
  if (symbol == "**") return power(left, right);
  if (symbol == "+" || symbol == "-") {
    int64_t sum = 0;
    if (symbol == "+" ? __builtin_add_overflow(left, right, &sum) : __builtin_sub_overflow(left, right, &sum)) {
      refuse_large_integer();
    }
    return sum;
  }
  if (right == -1) return symbol == "%" ? 0 : multiply(left, -1);  // the least integer would trap
  const int64_t borrow = left % right != 0 && (left < 0) != (right < 0) ? 1 : 0;
  return symbol == "%" ? left % right + borrow * right : left / right - borrow;
}

double float_arithmetic(std::string_view symbol, double left, double right) {
  if (symbol == "+") return left + right;
  if (symbol == "-") return left - right;
  if (symbol == "*") return left * right;
  if (symbol == "/") return left / right;
  if (symbol == "**") {
    const double result = std::pow(left, right);
    if (!std::isfinite(result)) refuse("{} ** {} is not a finite real number", left, right);
    return result;
  }
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  if (symbol == "%") return std::copysign(remainder, right);
  return std::copysign(std::round((left - remainder) / right), left / right);
}

Value number_arithmetic(std::string_view symbol, const Value& left, const Value& right) {
  if ((symbol == "/" || symbol == "//" || symbol == "%") && !right.truthy()) refuse("division by zero");
  if (left.is_integer() && right.is_integer() && symbol != "/" && (symbol != "**" || right.as_integer() >= 0)) {
    return Value::integer(integer_arithmetic(symbol, left.as_integer(), right.as_integer()));
  }
  return Value::floating(float_arithmetic(symbol, left.as_float(), right.as_float()));
}

bool is_list_or_tuple(const Value& value) { return value.is(Kind::list) || value.is(Kind::tuple); }

Value add_strings(const Value& left, const Value& right) {
  const bool safe = left.is(Kind::markup) || right.is(Kind::markup);
  Buffer out;
  for (const Value* side : {&left, &right}) out += (safe ? escape(*side) : *side).text();
  return Value::string(out.take(), safe ? Kind::markup : Kind::string);
}

Value add_sequences(const Value& left, const Value& right) {
  Items items;
  items.reserve(left.length() + right.length());
  for (const Value* side : {&left, &right}) items.insert(items.end(), side->items().begin(), side->items().end());
  return Value::sequence(std::move(items), left.kind());
}

Value repeat(const Value& value, int64_t times) {
  const size_t count = times > 0 && value.truthy() ? static_cast<size_t>(times) : 0;
  if (value.is_string()) {
    Buffer out;
    out.repeat(value.text(), count);
    return Value::string(out.take(), value.kind());
  }
  Items items;
  for (size_t i = 0; i < count && items.size() <= kMostItems; ++i) {  // sequence() refuses what is past the limit
    items.insert(items.end(), value.items().begin(), value.items().end());
  }
  return Value::sequence(std::move(items), value.kind());
}

std::partial_ordering order(std::string_view symbol, const Value& left, const Value& right) {
  spend(1);
  if (left.is_integer() && right.is_integer()) return left.as_integer() <=> right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_float() <=> right.as_float();
  if (left.is_string() && right.is_string()) {
    spend_on_bytes(left.text().size());
    return left.text().compare(right.text()) <=> 0;
  }
  if (!is_list_or_tuple(left) || left.kind() != right.kind()) refuse_operands(symbol, left, right);
  for (size_t i = 0; i < std::min(left.length(), right.length()); ++i) {
    if (!equal(left.items()[i], right.items()[i])) return order(symbol, left.items()[i], right.items()[i]);
  }
  return left.length() <=> right.length();
}

bool contains(const Value& container, const Value& item) {
  if (container.is_string()) return find_text(container.text(), item.text()) != std::string_view::npos;
  if (container.is(Kind::dict)) return find_entry(container.entries(), item) != nullptr;
  const Value all = iterate(container);
  return std::ranges::any_of(all.items(), [&](const Value& other) { return equal(other, item); });
}

}  // namespace

Value arithmetic(std::string_view symbol, const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) return number_arithmetic(symbol, left, right);
  if (symbol == "+" && left.is_string() && right.is_string()) return add_strings(left, right);
  if (symbol == "+" && is_list_or_tuple(left) && left.kind() == right.kind()) return add_sequences(left, right);
  if (symbol == "%" && left.is_string()) return Value::string(format_with_percent(left, right));
  if (symbol == "*" && (left.is_integer() || right.is_integer())) {
    const Value& repeated = left.is_integer() ? right : left;
    const Value& times = left.is_integer() ? left : right;
    if (repeated.is_string() || is_list_or_tuple(repeated)) return repeat(repeated, times.as_integer());
  }
  refuse_operands(symbol, left, right);
}

bool compare(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==" || symbol == "!=") return equal(left, right) == (symbol == "==");
  if (symbol.ends_with("in")) return contains(right, left) == (symbol == "in");
  const std::partial_ordering ordering = order(symbol, left, right);
  if (std::is_eq(ordering)) return symbol.ends_with('=');
  return symbol.starts_with('<') ? std::is_lt(ordering) : std::is_gt(ordering);
}

Value negate(const Value& value) {
  return value.is_integer() ? Value::integer(multiply(value.as_integer(), -1)) : Value::floating(-value.as_float());
}

int64_t truncate(double value) {
  if (std::isnan(value) || std::abs(value) >= 0x1p63) refuse_large_integer();
  return static_cast<int64_t>(value);
}

std::vector<size_t> sorted_order(const Items& keys, bool reverse) {
  std::list<size_t> indices(keys.size());
  std::iota(indices.begin(), indices.end(), 0);
  // libstdc++ 12's stable_sort does not compile cleanly under clang.
  indices.sort([&](size_t a, size_t b) { return compare(reverse ? ">" : "<", keys[a], keys[b]); });
  return {indices.begin(), indices.end()};
}

}  // namespace impasto::jinja
