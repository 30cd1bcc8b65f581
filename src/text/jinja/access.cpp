#include <algorithm>

#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/strings.hpp"

namespace impasto::jinja {
namespace {

std::optional<Value> own_attribute(const Value& value, const Value& name) {
  if (Object* object = value.as()) return object->attribute(name);
  return find_method(value, name);
}

Value substring(const Value& string, size_t start, size_t count) {
  std::string_view text = string.text();
  if (text.size() == string.length()) return Value::string(text.substr(start, count), string.kind());
  text.remove_prefix(character_offset(text, start));
  return Value::string(text.substr(0, character_offset(text, count)), string.kind());
}

std::optional<Value> own_item(const Value& value, const Value& key) {
  if (value.is(Kind::dict)) {
    const Value* found = hashable(key) ? find_entry(value.entries(), key) : nullptr;
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }
  if (!key.is_integer() || (!value.is_string() && !value.is_indexed())) return std::nullopt;
  const auto length = static_cast<int64_t>(value.length());
  const int64_t index = key.as_integer() + (key.as_integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return std::nullopt;
  return value.is_string() ? substring(value, static_cast<size_t>(index), 1)
                           : value.items()[static_cast<size_t>(index)];
}

void require_defined(const Value& value, const Value& key) {
  if (!value.is(Kind::undefined)) return;
  refuse("cannot look up {} in {}", key.is_string() ? quote(key.text()) : key.describe(), value.describe());
}

int64_t slice_bound(const Value& bound, int64_t length, bool backwards, int64_t fallback) {
  if (bound.is(Kind::none)) return fallback;
  const int64_t index = bound.as_integer() + (bound.as_integer() < 0 ? length : 0);
  return backwards ? std::clamp<int64_t>(index, -1, length - 1) : std::clamp<int64_t>(index, 0, length);
}

}  // namespace

Value iterate(const Value& value) {
  if (value.has_items()) return value;
  Items items;
  if (value.is_string()) {
    for_each_character(value.text(), [&](char32_t, std::string_view bytes) { items.push_back(Value::string(bytes)); });
  } else if (value.is(Kind::dict)) {
    for (const auto& entry : value.entries()) items.push_back(entry.first);
  } else if (auto* generator = value.as<Generator>()) {
    while (const Value* item = generator->next()) items.push_back(*item);
  } else if (!value.is(Kind::undefined)) {
    refuse("cannot iterate over {}", value.describe());
  }
  return Value::sequence(std::move(items));
}

Value get_attribute(const Value& value, const Value& name) {
  require_defined(value, name);
  if (auto attribute = own_attribute(value, name)) return *std::move(attribute);
  if (auto item = own_item(value, name)) return *std::move(item);
  return Value::undefined(name);
}

Value get_item(const Value& value, const Value& key) {
  require_defined(value, key);
  if (auto item = own_item(value, key)) return *std::move(item);
  if (auto attribute = key.is_string() ? own_attribute(value, key) : std::nullopt) return *std::move(attribute);
  return Value::undefined(key);
}

Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!value.is_string() && !value.is_indexed()) refuse("cannot slice {}", value.describe());
  const auto length = static_cast<int64_t>(value.length());
  const int64_t stride = step.is(Kind::none) ? 1 : std::clamp(step.as_integer(), -length - 1, length + 1);
  if (stride == 0) refuse("a slice's step is zero");
  const bool backwards = stride < 0;
  const int64_t first = slice_bound(start, length, backwards, backwards ? length - 1 : 0);
  const int64_t end = slice_bound(stop, length, backwards, backwards ? -1 : length);
  if (value.is_string() && stride == 1) {
    return substring(value, static_cast<size_t>(first), static_cast<size_t>(std::max(end, first) - first));
  }
  const Value all = iterate(value);
  Items items;
  for (int64_t i = first; backwards ? i > end : i < end; i += stride) {
    items.push_back(all.items()[static_cast<size_t>(i)]);
  }
  return value.is_string() ? Value::string(join("", items), value.kind())
                           : Value::sequence(std::move(items), value.kind());
}

Value call(const Value& function, const Arguments& arguments) {
  const auto* body = function.as<Function>();
  if (body == nullptr) refuse("cannot call {}", function.describe());
  return (*body)(arguments);
}

}  // namespace impasto::jinja
