#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "grammar/automaton/terms.hpp"
#include "grammar/schema/document.hpp"
#include "grammar/schema/formats.hpp"
#include "grammar/schema/numbers.hpp"

namespace impasto::grammar {

/// A set of JSON values, interned in a Schemas.
using Schema = int32_t;
inline constexpr Schema kNoValue = 0;
inline constexpr Schema kAnyValue = 1;

/// The item at `first_index` or later that an array must contain.
struct NeededItem {
  int32_t first_index;
  Schema schema;

  bool operator==(const NeededItem&) const = default;
};

struct ArrayShape {
  std::vector<Schema> prefix;
  Schema rest = kAnyValue;
  std::vector<NeededItem> needs;
  int32_t least = 0;
  int32_t most = kUnbounded;
  const Node* unique = nullptr;  ///< The keyword that asks for distinct items.

  Schema item(size_t index) const { return index < prefix.size() ? prefix[index] : rest; }
  bool operator==(const ArrayShape&) const = default;
};

/// Where a key stands in a list of `properties`. Only keys of the same list are ordered among themselves, and a key
/// that several lists name belongs to the longest.
struct KeyOrder {
  int32_t list_size = 0;  ///< 0 for a key in no list.
  int32_t list = 0;
  int32_t index = 0;

  auto operator<=>(const KeyOrder&) const = default;
};

struct Property {
  std::string name;
  Schema schema = kAnyValue;
  bool required = false;
  KeyOrder order;

  bool operator==(const Property&) const = default;
};

struct KeyRule {
  Term keys;
  Schema schema;

  bool operator==(const KeyRule&) const = default;
};

struct ObjectShape {
  std::vector<Property> properties;  ///< Sorted by name.
  std::vector<KeyRule> rules;        ///< Hold for every matching key that is not among the properties.
  std::vector<KeyRule> needs;        ///< Each holds for at least one matching key, a property or not.
  int32_t least = 0;
  int32_t most = kUnbounded;

  bool operator==(const ObjectShape&) const = default;
};

/// The normal form of a schema: what it allows of each type, with no logic left at its top level. The schemas of items
/// and properties are normalized only when they are reached, which lets them be recursive.
struct Form {
  static constexpr uint8_t kNull = 1;
  static constexpr uint8_t kFalse = 2;
  static constexpr uint8_t kTrue = 4;

  uint8_t words = 0;
  Numbers numbers = {kNothing, kNothing};
  Strings strings = {kNothing, kNothing};
  std::vector<ArrayShape> arrays;
  std::vector<ObjectShape> objects;
  bool narrowed = false;  ///< Some valid arrays or objects were left out, so it cannot be negated.

  static Form everything() { return {kNull | kFalse | kTrue, {}, {}, {ArrayShape{}}, {ObjectShape{}}}; }
};

}  // namespace impasto::grammar
