#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/limits.hpp"

namespace impasto::jinja {

class Value;
class Object;
struct Arguments;
using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;

enum class Kind : uint8_t {
  undefined,
  none,
  boolean,
  integer,
  floating,
  string,
  markup,  ///< A string marked `safe`, which escapes whatever is added to it.
  list,
  tuple,
  range,
  dict_keys,
  dict_values,
  dict_items,
  dict,
  object,
};

/// A Python value. Copies share their contents, which never change unless they are an Object.
class Value {
 public:
  Value() = default;  ///< Undefined.

  /// `name` is what was looked up, for the error that using the value gives.
  static Value undefined(const Value& name);
  static Value none();
  static Value boolean(bool value);
  static Value integer(int64_t value);
  static Value count(size_t value) { return integer(static_cast<int64_t>(value)); }
  static Value floating(double value);
  static Value string(std::string_view text, Kind kind = Kind::string);
  static Value sequence(Items items, Kind kind = Kind::list);
  /// The keys must be distinct: see set_entry.
  static Value dict(Entries entries);
  static Value object(std::shared_ptr<Object> object);
  /// `depth` is that of the deepest value that `body` holds.
  static Value function(std::function<Value(const Arguments&)> body, int depth = 0);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integer() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_integer() || is(Kind::floating); }
  bool is_string() const { return is(Kind::string) || is(Kind::markup); }
  bool is_indexed() const { return kind_ >= Kind::list && kind_ <= Kind::range; }
  bool has_items() const { return kind_ >= Kind::list && kind_ <= Kind::dict_items; }

  // Each of these refuses a value of another type.
  int64_t as_integer() const;
  double as_float() const;
  std::string_view text() const;
  const Items& items() const;
  const Entries& entries() const;

  /// The object, if this is one of type T.
  template <typename T = Object>
  T* as() const {
    return is(Kind::object) ? dynamic_cast<T*>(static_cast<Object*>(contents_.get())) : nullptr;
  }

  bool truthy() const;
  size_t length() const;  ///< Of a string, in characters.
  bool same_as(const Value& other) const;
  int depth() const { return depth_; }

  /// For messages: "a list", "'x' (undefined)".
  std::string describe() const;
  [[noreturn]] void refuse_as_not(std::string_view expected) const;

 private:
  Value(Kind kind, int64_t bits) : kind_(kind), bits_(bits) {}
  Value(Kind kind, std::shared_ptr<void> contents, int depth);

  Kind kind_ = Kind::undefined;
  int depth_ = 0;  ///< Bounded, since comparing, printing and destroying a value all recurse.
  int64_t bits_ = 0;
  std::shared_ptr<void> contents_;
};

struct Arguments {
  Items positional;
  Entries keywords;

  size_t bytes() const { return (positional.size() + 2 * keywords.size()) * sizeof(Value); }
};

/// A value with behaviour or state of its own: a function, generator, namespace or loop.
class Object : public std::enable_shared_from_this<Object> {
 public:
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  virtual std::string_view type_name() const = 0;
  virtual std::optional<Value> attribute(const Value& /*name*/) { return std::nullopt; }
  /// The depth of the deepest value that this keeps alive.
  virtual int depth() const { return 0; }

 private:
  HeldMemory held_{128};
};

class Function final : public Object {
 public:
  Function(std::function<Value(const Arguments&)> body, int depth) : body_(std::move(body)), depth_(depth) {}
  std::string_view type_name() const override { return "function"; }
  int depth() const override { return depth_; }
  Value operator()(const Arguments& arguments) const { return body_(arguments); }

 private:
  std::function<Value(const Arguments&)> body_;
  int depth_;
};

/// What `map`, `select` and their kin return. As in Python it is always true, has no length, and is read only once.
class Generator final : public Object {
 public:
  explicit Generator(Items items) : items_(Value::sequence(std::move(items))) {}
  static Value of(Items items) { return Value::object(std::make_shared<Generator>(std::move(items))); }
  std::string_view type_name() const override { return "generator"; }
  int depth() const override { return items_.depth(); }
  const Value* next() { return next_ < items_.length() ? &items_.items()[next_++] : nullptr; }

 private:
  Value items_;
  size_t next_ = 0;
};

/// The one thing that a template can change. Whoever makes one must keep it and clear() it in the end, since
/// namespaces can hold each other in cycles and in chains of any length.
class Namespace final : public Object {
 public:
  std::string_view type_name() const override { return "namespace"; }
  std::optional<Value> attribute(const Value& name) override;
  void set(const Value& name, Value value);
  void clear() { entries_.clear(); }

 private:
  Entries entries_;
  HeldMemory held_entries_{0};
};

bool equal(const Value& left, const Value& right);

/// Whether Python accepts `value` as a dict's key.
bool hashable(const Value& value);

const Value* find_entry(const Entries& entries, const Value& key);
void set_entry(Entries& entries, const Value& key, Value value);

}  // namespace impasto::jinja
