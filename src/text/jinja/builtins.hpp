#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "text/jinja/value.hpp"

namespace impasto::jinja {

/// A call's arguments, matched to a Builtin's parameters.
class Call {
 public:
  /// `parameters` is like "old new count?", where "?" marks one that may be left out. "*" takes anything, as raw().
  Call(std::string_view name, std::string_view parameters, const Arguments& arguments);

  const Value& operator[](size_t i) const { return *bound_.at(i); }
  Value get(size_t i, const Value& fallback) const { return bound_.at(i) != nullptr ? *bound_.at(i) : fallback; }
  /// Whether the argument was given and is not none.
  bool has(size_t i) const { return bound_.at(i) != nullptr && !bound_.at(i)->is(Kind::none); }
  bool flag(size_t i) const { return has(i) && (*this)[i].truthy(); }
  int64_t integer(size_t i, int64_t fallback) const { return has(i) ? (*this)[i].as_integer() : fallback; }
  const Arguments& raw() const { return arguments_; }

 private:
  const Arguments& arguments_;
  std::array<const Value*, 4> bound_{};
};

/// A filter, test, method or global function.
struct Builtin {
  std::string_view name;
  std::string_view parameters;
  Value (*body)(const Value& self, const Call& call);

  Value operator()(const Value& self, const Arguments& arguments) const;
};

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);

std::span<const Builtin> scalar_filters();
std::span<const Builtin> sequence_filters();
std::span<const Builtin> string_methods();
std::span<const Builtin> tests();

// These refuse a name that is unknown.
const Builtin& require_filter(std::string_view name);
const Builtin& require_test(std::string_view name);

/// Calls a method that strings have, on `self` as a string.
Value call_string_method(std::string_view name, const Value& self, Items arguments = {});

/// The method bound to `self`, if its type has one of this name. Those that would change `self` are undefined.
std::optional<Value> find_method(const Value& self, const Value& name);

/// range, dict, raise_exception or strftime_now.
std::optional<Value> find_global(std::string_view name);

/// Python's dict(...).
Entries entries_from(const Arguments& arguments);

/// A dict's entries as (key, value) tuples.
Items pairs_of(const Value& dict);

/// The items as text, with `separator` between them.
std::string join(std::string_view separator, const Items& items);

/// The `escape` filter.
Value escape(const Value& value);

}  // namespace impasto::jinja
