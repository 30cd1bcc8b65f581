// References, and the keywords that combine schemas.

#include "grammar/schema/reader.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "core/error.hpp"

namespace impasto::grammar {
namespace {

using Type = Node::Type;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// Whether each branch is a different string constant, which is how enums with titles are written.
bool are_distinct_strings(const Node& branches) {
  std::set<std::string_view> seen;
  return std::ranges::all_of(branches.children, [&](const auto& branch) {
    const Node* value = branch->find("const");
    const Node* listed = branch->find("enum");
    if (!value && listed && listed->children.size() == 1) value = listed->children.front().get();
    return value && value->type == Type::string && !branch->find("$ref") && seen.insert(value->text).second;
  });
}

size_t count_of_prefix_items(const Node& node) {
  const Node* prefix = node.find("prefixItems");
  if (!prefix) prefix = node.find("items");
  return prefix && prefix->type == Type::array ? prefix->children.size() : 0;
}

bool evaluates_all_items(const Node& node) {
  const Node* items = node.find("items");
  return items != nullptr && (items->type != Type::array || node.find("additionalItems") != nullptr);
}

}  // namespace

const std::vector<std::unique_ptr<Node>>& children_of(const Node& keyword, Type type) {
  if (keyword.type != type) refuse(keyword, type == Type::array ? "must be an array" : "must be an object");
  return keyword.children;
}

Schema Reader::read_all() {
  const Schema schema = read(root_);
  // Targets are read here rather than by recursion, since references can chain to any length.
  while (!unread_targets_.empty()) {
    const Node* target = unread_targets_.back();
    unread_targets_.pop_back();
    const Schema definition = read(*target);
    schemas_.define(placeholders_.at(target), definition);
  }
  return schema;
}

Schema Reader::read(const Node& node) {
  if (node.type == Type::boolean) return node.is_true() ? kAnyValue : kNoValue;
  if (node.type != Type::object) refuse(node, "must be a schema: an object, true or false");
  if (const auto known = schemas_read_.find(&node); known != schemas_read_.end()) return known->second;
  const bool asserts = std::ranges::any_of(node.children, [](const auto& child) { return is_assertion(child->key); });
  const Node* sole_keyword = references_.draft() <= 7 ? node.find("$ref") : nullptr;
  std::vector<Schema> conditions;
  if (asserts && !sole_keyword) conditions.push_back(schemas_.atom(assertions(node)));
  for (const auto& keyword : node.children) {
    if (!sole_keyword || keyword.get() == sole_keyword) {
      schemas_.enter(*keyword);
      warn_if_later(*keyword);
      conditions.push_back(schemas_.label(applicator(*keyword), *keyword));
    } else if (is_assertion(keyword->key) || is_one_of(keyword->key, {"allOf", "anyOf", "oneOf", "not", "if", "enum",
                                                                      "const", "dependencies", "propertyNames"})) {
      schemas_.warn(*keyword, fmt::format("has no effect beside $ref in draft {}; put the $ref in an allOf",
                                          references_.draft()));
    }
  }
  return schemas_read_[&node] = schemas_.label(schemas_.all_of(std::move(conditions)), node);
}

std::vector<Schema> Reader::read_list(const Node& list) {
  std::vector<Schema> schemas;
  for (const auto& child : children_of(list, Type::array)) schemas.push_back(read(*child));
  return schemas;
}

void Reader::warn_if_later(const Node& keyword) {
  const std::string& name = keyword.key;
  int first_draft = 0;
  if (is_one_of(name, {"allOf", "anyOf", "oneOf", "not", "multipleOf", "minProperties", "maxProperties"})) {
    first_draft = 4;
  } else if (is_one_of(name, {"const", "contains", "propertyNames"})) {
    first_draft = 6;
  } else if (name == "if") {
    first_draft = 7;
  } else if (is_one_of(name, {"dependentRequired", "dependentSchemas", "minContains", "unevaluatedItems",
                              "unevaluatedProperties"})) {
    first_draft = 2019;
  } else if (name == "prefixItems") {
    first_draft = 2020;
  }
  if (first_draft <= references_.draft()) return;
  schemas_.warn(keyword,
                fmt::format("is not in draft {}, whose validators ignore it; declare draft {} or later in $schema",
                            references_.draft(), first_draft));
}

Schema Reader::applicator(const Node& keyword) {
  const std::string& name = keyword.key;
  if (name == "$ref") return reference(keyword);
  if (name == "allOf") return schemas_.all_of(read_list(keyword));
  if (name == "anyOf") return schemas_.any_of(read_list(keyword));
  if (name == "oneOf") return exactly_one(keyword);
  if (name == "not") return schemas_.negate(read(keyword));
  if (name == "if") return conditional(keyword);
  if (name == "const") return constant(keyword);
  if (name == "enum") {
    std::vector<Schema> options;
    for (const auto& value : children_of(keyword, Type::array)) options.push_back(constant(*value));
    return schemas_.any_of(std::move(options));
  }
  if (name == "propertyNames") return schemas_.with_keys(read(keyword));
  if (is_one_of(name, {"dependencies", "dependentRequired", "dependentSchemas"})) return dependencies(keyword);
  if (is_one_of(name, {"unevaluatedProperties", "unevaluatedItems"})) return unevaluated(keyword);
  if (is_one_of(name, {"$dynamicRef", "$recursiveRef"})) refuse(keyword, "is not supported; use $ref");
  if (references_.draft() == 3 && is_one_of(name, {"extends", "disallow", "divisibleBy"})) {
    refuse(keyword, "is not supported; use draft 4 or later");
  }
  return kAnyValue;
}

Schema Reader::reference(const Node& keyword) {
  const Node* target = &references_.resolve(keyword);
  const auto [known, is_new] = placeholders_.try_emplace(target);
  if (is_new) {
    known->second = schemas_.placeholder();
    unread_targets_.push_back(target);
  }
  return known->second;
}

Schema Reader::exactly_one(const Node& keyword) {
  const std::vector<Schema> branches = read_list(keyword);
  if (are_distinct_strings(keyword)) return schemas_.any_of(branches);
  schemas_.enter(keyword);
  std::vector<Schema> none(branches.size());
  std::ranges::transform(branches, none.begin(), [&](Schema branch) { return schemas_.negate(branch); });
  std::vector<Schema> options;
  for (size_t i = 0; i < branches.size(); ++i) {
    schemas_.budget().spend(branches.size());
    std::vector<Schema> conditions = none;
    conditions[i] = branches[i];
    options.push_back(schemas_.label(schemas_.all_of(std::move(conditions)), keyword));
  }
  return schemas_.any_of(std::move(options));
}

Schema Reader::conditional(const Node& keyword) {
  const Schema then = read(keyword.parent->find("then"));
  const Schema otherwise = read(keyword.parent->find("else"));
  if (then == otherwise) return then;
  const Schema condition = read(keyword);
  return schemas_.any_of(
      {schemas_.all_of({condition, then}), schemas_.all_of({schemas_.negate(condition), otherwise})});
}

Schema Reader::dependencies(const Node& keyword) {
  std::vector<Schema> conditions;
  for (const auto& dependency : children_of(keyword, Type::object)) {
    Form absent = Form::everything();
    absent.objects.front().properties = {{dependency->key, kNoValue}};
    ObjectShape present{.properties = {{dependency->key, kAnyValue, true}}};
    const bool lists_keys = dependency->type == Type::array;
    if (lists_keys) add_required(*dependency, present);
    const Schema met =
        schemas_.all_of({schemas_.atom({.objects = {std::move(present)}}), lists_keys ? kAnyValue : read(*dependency)});
    conditions.push_back(schemas_.label(schemas_.any_of({schemas_.atom(std::move(absent)), met}), keyword));
  }
  return schemas_.all_of(std::move(conditions));
}

Schema Reader::constant(const Node& value) {
  Form form;
  switch (value.type) {
    case Type::null: form.words = Form::kNull; break;
    case Type::boolean: form.words = value.is_true() ? Form::kTrue : Form::kFalse; break;
    case Type::number: form.numbers = schemas_.numerals().equal_to(value); break;
    case Type::string: form.strings.surely = form.strings.possibly = schemas_.strings().literal(value.text); break;
    case Type::array: {
      const auto size = static_cast<int32_t>(value.children.size());
      form.arrays.push_back({.least = size, .most = size});
      for (const auto& item : value.children) form.arrays.front().prefix.push_back(constant(*item));
      break;
    }
    case Type::object:
      form.objects.push_back({.properties = ordered_properties(value, true), .rules = {{kAnything, kNoValue}}});
      break;
  }
  return schemas_.atom(std::move(form));
}

// The schemas that surely apply to the same value as `node`. Where that depends on the value, `keyword` is refused.
void Reader::collect_in_place(const Node& node, const Node& keyword, std::vector<const Node*>& schemas) {
  schemas_.budget().spend(schemas.size());
  if (std::ranges::find(schemas, &node) != schemas.end()) return;
  const Budget::Level level(schemas_.budget());
  schemas.push_back(&node);
  for (const auto& child : node.children) {
    if (is_one_of(child->key, {"anyOf", "oneOf", "if", "dependentSchemas", "dependencies", "contains"})) {
      refuse(keyword, fmt::format("is not supported together with {}; use additionalProperties or items", child->key));
    }
    if (child->key == "$ref") collect_in_place(references_.resolve(*child), keyword, schemas);
    if (child->key != "allOf") continue;
    for (const auto& part : child->children) collect_in_place(*part, keyword, schemas);
  }
}

Schema Reader::unevaluated(const Node& keyword) {
  const Schema rest = read(keyword);
  if (rest == kAnyValue) return kAnyValue;
  std::vector<const Node*> in_place;
  collect_in_place(*keyword.parent, keyword, in_place);
  const bool of_items = keyword.key == "unevaluatedItems";
  size_t items = 0;
  std::vector<Term> keys;
  for (const Node* node : in_place) {
    if (node != keyword.parent && node->find(keyword.key)) return kAnyValue;
    if (of_items ? evaluates_all_items(*node) : node->find("additionalProperties") != nullptr) return kAnyValue;
    items = std::max(items, count_of_prefix_items(*node));
    if (const Node* properties = node->find("properties")) {
      for (const auto& property : properties->children) keys.push_back(schemas_.strings().literal(property->key));
    }
    if (const Node* patterns = node->find("patternProperties")) {
      for (const auto& rule : patterns->children) keys.push_back(pattern(*patterns, rule->key));
    }
  }
  Form form = Form::everything();
  if (of_items) {
    form.arrays.front() = {.prefix = std::vector(items, kAnyValue), .rest = rest};
  } else {
    form.objects.front().rules = {{schemas_.strings().negate(schemas_.strings().any_of(std::move(keys))), rest}};
  }
  return schemas_.atom(std::move(form));
}

}  // namespace impasto::grammar
