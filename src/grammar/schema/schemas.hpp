#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "grammar/automaton/syntax.hpp"
#include "grammar/schema/form.hpp"

namespace impasto::grammar {

/// The algebra of schemas: Boolean expressions over normal forms, each reduced to a normal form on demand.
class Schemas {
 public:
  /// `strings` is the part of the syntax's lexicon that takes the terms of strings and keys.
  Schemas(Syntax& syntax, Terms& strings, const Node& root);

  Schema atom(Form form);
  Schema all_of(std::vector<Schema> conditions);
  Schema any_of(std::vector<Schema> options);
  Schema negate(Schema schema);
  /// Objects whose keys all satisfy `names`, and all other values.
  Schema with_keys(Schema names);
  /// Stands for the target of a reference, which define() gives before any form is asked for.
  Schema placeholder();
  void define(Schema placeholder, Schema target) { entries_[placeholder].target = target; }

  /// Notes the keyword that a schema comes from, for messages.
  Schema label(Schema schema, const Node& keyword);
  /// The keyword being worked on, or the one that was when an Error was thrown.
  const Node& place() const { return *place_; }
  void enter(const Node& keyword) { place_ = &keyword; }
  void enter(Schema schema);

  /// Valid for the life of this object.
  const Form& form(Schema schema);

  /// What `rules` together ask of the value of one key.
  Schema schema_for(const std::vector<KeyRule>& rules, const std::string& name);
  Term declared_keys(const ObjectShape& shape);

  Terms& strings() { return strings_; }
  Numerals& numerals() { return numerals_; }
  Budget& budget() { return syntax_.budget; }
  void warn(const Node& keyword, std::string_view problem);

 private:
  enum class Kind : uint8_t { atom, placeholder, all_of, any_of, negation, with_keys };

  struct Entry {
    std::optional<Form> form;
    Schema target = kNoValue;
    const Node* keyword = nullptr;
    bool in_progress = false;
    std::optional<bool> surely_empty;
  };

  Kind kind_of(Schema schema) const { return static_cast<Kind>(keys_[schema].front()); }
  std::vector<Schema> operands_of(Schema schema) const;
  Schema add(Kind kind, std::vector<Schema> operands);
  Schema join(Kind kind, std::vector<Schema> operands, Schema neutral, Schema absorbing);

  Form normalize(Schema schema);
  Form conjunction(const std::vector<Schema>& conditions);
  Form disjunction(const std::vector<Schema>& options);
  Form intersect(const Form& a, const Form& b);
  Form subtract(Form form, const Form& removed);
  template <typename Shape>
  std::vector<Shape> intersect(const std::vector<Shape>& a, const std::vector<Shape>& b);
  template <typename Shape>
  std::vector<Shape> subtract(std::vector<Shape> shapes, const Shape& removed, bool& narrowed);
  template <typename Shape>
  void include(std::vector<Shape>& shapes, Shape shape);

  // Emptiness only prunes here, so these may answer false when they cannot tell.
  bool is_surely_empty(Schema schema);
  bool awaits_a_form(Schema schema);

  // In shapes.cpp.
  ArrayShape meet(const ArrayShape& a, const ArrayShape& b);
  ObjectShape meet(const ObjectShape& a, const ObjectShape& b);
  /// Shapes that together hold every array or object that `shape` does not, the simplest first.
  std::vector<ArrayShape> violations(const ArrayShape& shape);
  std::vector<ObjectShape> violations(const ObjectShape& shape);
  bool is_surely_empty(const ArrayShape& shape);
  bool is_surely_empty(const ObjectShape& shape);
  bool is_out_of_reach(const ObjectShape& shape, const KeyRule& need);

  Syntax& syntax_;
  Terms& strings_;
  Numerals numerals_;
  Interner keys_;
  std::deque<Entry> entries_;
  const Node* place_;
  int probe_depth_ = 0;
};

}  // namespace impasto::grammar
