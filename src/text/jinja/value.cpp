#include "text/jinja/value.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "text/jinja/strings.hpp"

namespace impasto::jinja {
namespace {

template <typename T>
struct Held {
  Held(T held, size_t bytes) : memory(sizeof(Held) + bytes), contents(std::move(held)) {}
  HeldMemory memory;
  T contents;
};

template <typename T>
const T& contents_of(const std::shared_ptr<void>& pointer) {
  return static_cast<const Held<T>*>(pointer.get())->contents;
}

void require_few_items(size_t count) {
  if (count > kMostItems) refuse("a list or dict grows past the limit of {} items", kMostItems);
}

bool equal_numbers(const Value& left, const Value& right) {
  if (left.is_integer() && right.is_integer()) return left.as_integer() == right.as_integer();
  return left.as_float() == right.as_float();
}

bool equal_entries(const Entries& left, const Entries& right) {
  return left.size() == right.size() && std::ranges::all_of(left, [&](const auto& entry) {
           const Value* other = find_entry(right, entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

}  // namespace

Value::Value(Kind kind, std::shared_ptr<void> contents, int depth)
    : kind_(kind), depth_(depth), contents_(std::move(contents)) {
  if (depth > kMostValueDepth) refuse("a value nests deeper than the limit of {} levels", kMostValueDepth);
}

Value Value::undefined(const Value& name) {
  return name.is_string() ? Value(Kind::undefined, name.contents_, 0) : Value();
}

Value Value::none() { return {Kind::none, 0}; }

Value Value::boolean(bool value) { return {Kind::boolean, value ? 1 : 0}; }

Value Value::integer(int64_t value) { return {Kind::integer, value}; }

Value Value::floating(double value) { return {Kind::floating, std::bit_cast<int64_t>(value)}; }

Value Value::string(std::string_view text, Kind kind) {
  Value value(kind, std::make_shared<Held<std::string>>(std::string(text), text.size()), 0);
  value.bits_ = static_cast<int64_t>(count_characters(text));
  return value;
}

Value Value::sequence(Items items, Kind kind) {
  require_few_items(items.size());
  int depth = 0;
  for (const Value& item : items) depth = std::max(depth, item.depth_);
  const size_t bytes = items.capacity() * sizeof(Value);
  return {kind, std::make_shared<Held<Items>>(std::move(items), bytes), depth + 1};
}

Value Value::dict(Entries entries) {
  require_few_items(entries.size());
  int depth = 0;
  for (const auto& [key, value] : entries) depth = std::max({depth, key.depth_, value.depth_});
  const size_t bytes = entries.capacity() * sizeof(Entries::value_type);
  return {Kind::dict, std::make_shared<Held<Entries>>(std::move(entries), bytes), depth + 1};
}

Value Value::object(std::shared_ptr<Object> object) {
  const int depth = object->depth() + 1;
  return {Kind::object, std::move(object), depth};
}

Value Value::function(std::function<Value(const Arguments&)> body, int depth) {
  return object(std::make_shared<Function>(std::move(body), depth));
}

int64_t Value::as_integer() const {
  if (!is_integer()) refuse_as_not("an integer");
  return bits_;
}

double Value::as_float() const {
  if (!is_number()) refuse_as_not("a number");
  return is(Kind::floating) ? std::bit_cast<double>(bits_) : static_cast<double>(bits_);
}

std::string_view Value::text() const {
  if (!is_string()) refuse_as_not("a string");
  return contents_of<std::string>(contents_);
}

const Items& Value::items() const {
  if (!has_items()) refuse_as_not("a list");
  return contents_of<Items>(contents_);
}

const Entries& Value::entries() const {
  if (!is(Kind::dict)) refuse_as_not("a dict");
  return contents_of<Entries>(contents_);
}

bool Value::truthy() const {
  if (is_number()) return as_float() != 0;
  return is(Kind::object) || (!is(Kind::none) && length() != 0);
}

size_t Value::length() const {
  if (is_string()) return static_cast<size_t>(bits_);
  if (has_items()) return items().size();
  if (is(Kind::dict)) return entries().size();
  if (!is(Kind::undefined)) refuse("{} has no length", describe());
  return 0;
}

bool Value::same_as(const Value& other) const {
  return !is(Kind::undefined) && kind_ == other.kind_ && bits_ == other.bits_ && contents_ == other.contents_;
}

std::string Value::describe() const {
  if (is(Kind::object)) return fmt::format("a {}", as()->type_name());
  if (is(Kind::undefined) && contents_) return quote(contents_of<std::string>(contents_)) + " (undefined)";
  static constexpr std::array kNames = {
      "an undefined value", "none",   "a boolean", "an integer", "a float",       "a string",
      "a safe string",      "a list", "a tuple",   "a range",    "a dict's keys", "a dict's values",
      "a dict's items",     "a dict"};
  return kNames.at(static_cast<size_t>(kind_));
}

void Value::refuse_as_not(std::string_view expected) const { refuse("expected {} but got {}", expected, describe()); }

std::optional<Value> Namespace::attribute(const Value& name) {
  const Value* value = find_entry(entries_, name);
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

void Namespace::set(const Value& name, Value value) {
  if (name.is_string() && name.text().starts_with('_')) {
    refuse("the name {} in a namespace may not start with an underscore", quote(name.text()));
  }
  const size_t before = entries_.size();
  set_entry(entries_, name, std::move(value));
  held_entries_.grow((entries_.size() - before) * sizeof(Entries::value_type));
}

bool equal(const Value& left, const Value& right) {
  spend(1);
  if (left.is_string() && right.is_string()) {
    if (left.length() != right.length()) return false;
    spend_on_bytes(left.text().size());
    return left.text() == right.text();
  }
  if (left.is_number() && right.is_number()) return equal_numbers(left, right);
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::dict)) return equal_entries(left.entries(), right.entries());
  if (left.is_indexed()) return std::ranges::equal(left.items(), right.items(), equal);
  if (left.has_items()) refuse_unsupported("comparing " + left.describe());
  return left.as() == right.as();
}

bool hashable(const Value& value) {
  spend(1);
  if (value.is(Kind::tuple)) return std::ranges::all_of(value.items(), hashable);
  return !value.is(Kind::list) && !value.is(Kind::dict) && !value.is(Kind::dict_keys) && !value.is(Kind::dict_items);
}

const Value* find_entry(const Entries& entries, const Value& key) {
  if (!hashable(key)) refuse("{} cannot be a dict's key", key.describe());
  for (const auto& entry : entries) {
    if (equal(entry.first, key)) return &entry.second;
  }
  return nullptr;
}

void set_entry(Entries& entries, const Value& key, Value value) {
  if (const Value* found = find_entry(entries, key)) {
    *const_cast<Value*>(found) = std::move(value);
  } else {
    entries.emplace_back(key, std::move(value));
  }
}

}  // namespace impasto::jinja
