// Intersection, complement and emptiness of single array and object shapes.

#include <algorithm>
#include <utility>

#include "grammar/schema/schemas.hpp"

namespace impasto::grammar {
namespace {

template <typename Item>
std::vector<Item> merged(std::vector<Item> items, const std::vector<Item>& more) {
  for (const Item& item : more) {
    if (std::ranges::find(items, item) == items.end()) items.push_back(item);
  }
  return items;
}

template <typename Shape>
std::vector<Shape> count_violations(const Shape& shape) {
  std::vector<Shape> result;
  if (shape.least > 0) result.push_back({.most = shape.least - 1});
  if (shape.most != kUnbounded) result.push_back({.least = shape.most + 1});
  return result;
}

}  // namespace

ArrayShape Schemas::meet(const ArrayShape& a, const ArrayShape& b) {
  budget().spend(32 + 4 * (a.prefix.size() + b.prefix.size()) + a.needs.size() * b.needs.size());
  ArrayShape result{.rest = all_of({a.rest, b.rest}),
                    .needs = merged(a.needs, b.needs),
                    .least = std::max(a.least, b.least),
                    .most = std::min(a.most, b.most),
                    .unique = a.unique ? a.unique : b.unique};
  for (size_t i = 0; i < std::max(a.prefix.size(), b.prefix.size()); ++i) {
    result.prefix.push_back(all_of({a.item(i), b.item(i)}));
  }
  return result;
}

std::vector<ArrayShape> Schemas::violations(const ArrayShape& shape) {
  if (shape.unique && shape.most > 1) refuse(*shape.unique, "cannot be negated, as not, if or oneOf asks here");
  std::vector<ArrayShape> result = count_violations(shape);
  for (size_t i = 0; i < shape.prefix.size(); ++i) {
    if (shape.prefix[i] == kAnyValue) continue;
    budget().spend(i);
    result.push_back({.prefix = std::vector(i, kAnyValue), .least = static_cast<int32_t>(i) + 1});
    result.back().prefix.push_back(negate(shape.prefix[i]));
  }
  if (shape.rest != kAnyValue) {
    result.push_back({.needs = {{static_cast<int32_t>(shape.prefix.size()), negate(shape.rest)}}});
  }
  for (const NeededItem& need : shape.needs) {
    result.push_back({.prefix = std::vector(need.first_index, kAnyValue), .rest = negate(need.schema)});
  }
  return result;
}

bool Schemas::is_surely_empty(const ArrayShape& shape) {
  if (shape.least > shape.most) return true;
  const auto rest_index = static_cast<int32_t>(shape.prefix.size());
  for (int32_t i = 0; i < shape.least && i <= rest_index; ++i) {
    if (is_surely_empty(shape.item(i))) return true;
  }
  return std::ranges::any_of(shape.needs, [&](const NeededItem& need) {
    for (int32_t i = need.first_index; i < shape.most && i <= std::max(rest_index, need.first_index); ++i) {
      if (!is_surely_empty(all_of({shape.item(i), need.schema}))) return false;
    }
    return true;
  });
}

Schema Schemas::schema_for(const std::vector<KeyRule>& rules, const std::string& name) {
  budget().spend(rules.size());
  std::vector<Schema> conditions;
  for (const KeyRule& rule : rules) {
    if (strings().matches(rule.keys, name)) conditions.push_back(rule.schema);
  }
  return all_of(std::move(conditions));
}

Term Schemas::declared_keys(const ObjectShape& shape) {
  std::vector<Term> names;
  names.reserve(shape.properties.size());
  for (const Property& property : shape.properties) names.push_back(strings().literal(property.name));
  return strings().any_of(std::move(names));
}

ObjectShape Schemas::meet(const ObjectShape& a, const ObjectShape& b) {
  budget().spend(32 + a.rules.size() * b.rules.size() + a.needs.size() * b.needs.size());
  ObjectShape result{.rules = merged(a.rules, b.rules),
                     .needs = merged(a.needs, b.needs),
                     .least = std::max(a.least, b.least),
                     .most = std::min(a.most, b.most)};
  const auto add_under = [&](Property property, const std::vector<KeyRule>& rules) {
    budget().spend(6 + property.name.size() / 8);
    if (!rules.empty()) property.schema = all_of({property.schema, schema_for(rules, property.name)});
    result.properties.push_back(std::move(property));
  };
  auto other = b.properties.begin();
  for (const Property& property : a.properties) {
    for (; other != b.properties.end() && other->name < property.name; ++other) add_under(*other, a.rules);
    if (other == b.properties.end() || other->name != property.name) {
      add_under(property, b.rules);
      continue;
    }
    add_under({property.name, all_of({property.schema, other->schema}), property.required || other->required,
               std::max(property.order, other->order)},
              {});
    ++other;
  }
  for (; other != b.properties.end(); ++other) add_under(*other, a.rules);
  return result;
}

std::vector<ObjectShape> Schemas::violations(const ObjectShape& shape) {
  std::vector<ObjectShape> result;
  for (const Property& property : shape.properties) {
    if (property.required) result.push_back({.properties = {{property.name, kNoValue}}});
  }
  result = merged(std::move(result), count_violations(shape));
  for (const Property& property : shape.properties) {
    if (property.schema != kAnyValue)
      result.push_back({.properties = {{property.name, negate(property.schema), true}}});
  }
  for (const KeyRule& rule : shape.rules) {
    result.push_back({.needs = {{strings().without(rule.keys, declared_keys(shape)), negate(rule.schema)}}});
  }
  for (const KeyRule& need : shape.needs) result.push_back({.rules = {{need.keys, negate(need.schema)}}});
  return result;
}

bool Schemas::is_out_of_reach(const ObjectShape& shape, const KeyRule& need) {
  const auto conflicts = [&](Schema schema) { return is_surely_empty(all_of({schema, need.schema})); };
  for (const Property& property : shape.properties) {
    if (strings().matches(need.keys, property.name) && !conflicts(property.schema)) return false;
  }
  Term keys = need.keys;
  for (const KeyRule& rule : shape.rules) {
    if (conflicts(rule.schema)) keys = strings().without(keys, rule.keys);
  }
  return keys == kNothing || strings().is_empty(strings().without(keys, declared_keys(shape)));
}

bool Schemas::is_surely_empty(const ObjectShape& shape) {
  const int64_t required = std::ranges::count(shape.properties, true, &Property::required);
  if (std::max<int64_t>(shape.least, required) > shape.most) return true;
  const auto is_forbidden = [](const Property& property) { return property.required && property.schema == kNoValue; };
  const auto has_no_value = [&](const Property& property) {
    return property.required && is_surely_empty(property.schema);
  };
  return std::ranges::any_of(shape.properties, is_forbidden) || std::ranges::any_of(shape.properties, has_no_value) ||
         std::ranges::any_of(shape.needs, [&](const KeyRule& need) { return is_out_of_reach(shape, need); });
}

}  // namespace impasto::grammar
