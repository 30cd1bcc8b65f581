#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "text/jinja/value.hpp"

// Python's operators, and the lookups of Jinja's sandbox.
namespace impasto::jinja {

/// `symbol` is one of + - * / // % **.
Value arithmetic(std::string_view symbol, const Value& left, const Value& right);

/// `symbol` is one of == != < <= > >= in, or "not in".
bool compare(std::string_view symbol, const Value& left, const Value& right);

Value negate(const Value& value);
int64_t truncate(double value);

/// The indices of `keys` in the order of a stable sort.
std::vector<size_t> sorted_order(const Items& keys, bool reverse);

/// What a loop over `value` visits, as a value that has items().
Value iterate(const Value& value);

/// `value.name`: a method or attribute, else an entry, else undefined.
Value get_attribute(const Value& value, const Value& name);

/// `value[key]`: an item or entry, else a method or attribute, else undefined.
Value get_item(const Value& value, const Value& key);

/// `value[start:stop:step]`, with none for a bound that is left out.
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step);

Value call(const Value& function, const Arguments& arguments);

}  // namespace impasto::jinja
