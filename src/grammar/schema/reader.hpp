#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "grammar/schema/references.hpp"
#include "grammar/schema/schemas.hpp"

namespace impasto::grammar {

/// Translates a schema's keywords into the algebra. Each is either enforced or refused; words that JSON Schema does not
/// define are annotations.
class Reader {
 public:
  Reader(const Node& root, Schemas& schemas) : root_(root), references_(root), schemas_(schemas) {}

  Schema read_all();

 private:
  Schema read(const Node& node);
  Schema read(const Node* node) { return node ? read(*node) : kAnyValue; }
  std::vector<Schema> read_list(const Node& list);
  void warn_if_later(const Node& keyword);
  Schema applicator(const Node& keyword);
  Schema reference(const Node& keyword);
  Schema exactly_one(const Node& keyword);
  Schema conditional(const Node& keyword);
  Schema dependencies(const Node& keyword);
  Schema constant(const Node& value);
  Schema unevaluated(const Node& keyword);
  void collect_in_place(const Node& node, const Node& keyword, std::vector<const Node*>& schemas);

  // In assertions.cpp: the keywords that together make one form.
  static bool is_assertion(std::string_view keyword);
  Form assertions(const Node& node);
  Form of_types(const Node* keyword);
  Numbers numbers(const Node& node);
  Strings strings(const Node& node, const Strings& formatted);
  Term pattern(const Node& keyword, const std::string& text);
  Strings format(const Node& keyword);
  ArrayShape array(const Node& node);
  void add_contains(const Node& keyword, ArrayShape& shape);
  ObjectShape object(const Node& node);
  void add_required(const Node& list, ObjectShape& shape);
  std::vector<Property> ordered_properties(const Node& list, bool are_constants);

  const Node& root_;
  References references_;
  Schemas& schemas_;
  std::unordered_map<const Node*, Schema> schemas_read_;
  std::unordered_map<const Node*, Schema> placeholders_;
  std::vector<const Node*> unread_targets_;
  std::map<std::string, Term> patterns_;
  std::map<std::string, Strings> formats_;
  int32_t lists_read_ = 0;
};

/// Refuses a keyword whose value is not an array or an object, as `type` says.
const std::vector<std::unique_ptr<Node>>& children_of(const Node& keyword, Node::Type type);

}  // namespace impasto::grammar
