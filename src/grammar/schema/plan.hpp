#pragma once

#include <cstdint>
#include <vector>

#include "grammar/schema/schemas.hpp"

// What a matcher needs of a schema: the normal form of every value that the root can reach, with each choice of key or
// item worked out, so that no algebra is left for matching time.

namespace impasto::grammar {

/// A set of a shape's needs, one bit for each.
using Needs = int32_t;

/// One way to write an item or a property's value.
struct Choice {
  int32_t value;  ///< An index into Plan::values.
  Needs meets = 0;
};

struct ArrayPlan {
  /// The choices at each index; the last entry serves all later ones. The first choice asks the least of the item.
  std::vector<std::vector<Choice>> positions;
  Needs needs = 0;
  int32_t least = 0;
  int32_t most = kUnbounded;
};

/// A declared key, or a class of undeclared keys that the schema treats alike.
struct Slot {
  Term keys;
  Cost key_cost = 0;
  bool required = false;
  bool repeats = false;
  bool is_bare = false;  ///< `keys` is a term of plain text and takes no quotes, as for a set's item that is no string.
  int32_t list = 0;      ///< Slots of the same list, unless it is 0, are adjacent and must be written in their order.
  std::vector<Choice> choices;
};

struct ObjectPlan {
  std::vector<Slot> slots;
  Needs needs = 0;
  int32_t least = 0;
  int32_t most = kUnbounded;
  bool is_set = false;  ///< An array of distinct scalars, which is matched like an object's keys with no values.
};

struct ValuePlan {
  Term scalars = kNothing;
  Term strings = kNothing;
  std::vector<int32_t> arrays;
  std::vector<int32_t> objects;
};

struct Plan {
  std::vector<ValuePlan> values;
  std::vector<ArrayPlan> arrays;
  std::vector<ObjectPlan> objects;
  std::vector<const Node*> origins;  ///< Of each value, for messages while the document lives.
};

/// Appends the values that `root` can reach, its own first.
void extend_plan(Plan& plan, Schemas& schemas, Terms& text, Schema root, bool any_key_order);

}  // namespace impasto::grammar
