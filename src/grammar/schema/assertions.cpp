// The keywords that constrain values of one type.

#include <algorithm>
#include <set>
#include <utility>

#include "core/error.hpp"
#include "grammar/regex/regex.hpp"
#include "grammar/schema/formats.hpp"
#include "grammar/schema/reader.hpp"

namespace impasto::grammar {
namespace {

using Type = Node::Type;

/// A count too large for any output is as good as none for a maximum, and as impossible for a minimum.
int32_t count_of(const Node& node, std::string_view name, int32_t otherwise) {
  constexpr size_t kMostDigits = 9;
  const Node* keyword = node.find(name);
  if (!keyword) return otherwise;
  const Decimal count = Decimal::read(*keyword);
  if (count.negative || !count.fraction().empty()) refuse(*keyword, "must be a whole number, 0 or more");
  return count.whole().size() > kMostDigits ? kUnbounded : std::stoi(count.whole());
}

const std::string& text_of(const Node& keyword) {
  if (keyword.type != Type::string) refuse(keyword, "must be a string");
  return keyword.text;
}

}  // namespace

bool Reader::is_assertion(std::string_view keyword) {
  static const std::set<std::string_view> kKeywords = {"type",
                                                       "minimum",
                                                       "maximum",
                                                       "exclusiveMinimum",
                                                       "exclusiveMaximum",
                                                       "multipleOf",
                                                       "minLength",
                                                       "maxLength",
                                                       "pattern",
                                                       "format",
                                                       "items",
                                                       "prefixItems",
                                                       "minItems",
                                                       "maxItems",
                                                       "contains",
                                                       "uniqueItems",
                                                       "properties",
                                                       "required",
                                                       "minProperties",
                                                       "patternProperties",
                                                       "maxProperties",
                                                       "additionalProperties"};
  return kKeywords.contains(keyword);
}

Form Reader::assertions(const Node& node) {
  Form form = of_types(node.find("type"));
  if (form.numbers.possibly != kNothing) form.numbers = schemas_.numerals().both(form.numbers, numbers(node));
  const Node* named_format = node.find("format");
  const Strings formatted = named_format ? format(*named_format) : Strings{};
  if (form.strings.possibly != kNothing) form.strings = strings(node, formatted);
  if (!form.arrays.empty()) form.arrays.front() = array(node);
  if (!form.objects.empty()) form.objects.front() = object(node);
  return form;
}

Form Reader::of_types(const Node* keyword) {
  if (!keyword) return Form::everything();
  Form form;
  const auto allow = [&](const Node& type) {
    const std::string_view name = type.type == Type::string ? std::string_view(type.text) : "";
    if (name == "null") {
      form.words |= Form::kNull;
    } else if (name == "boolean") {
      form.words |= Form::kFalse | Form::kTrue;
    } else if (name == "number") {
      form.numbers = {};
    } else if (name == "integer") {
      if (form.numbers.surely == kNothing) form.numbers = schemas_.numerals().integers();
    } else if (name == "string") {
      form.strings = {};
    } else if (name == "array") {
      form.arrays.resize(1);
    } else if (name == "object") {
      form.objects.resize(1);
    } else {
      refuse(*keyword, fmt::format("has {}; the types are null, boolean, integer, number, string, array and object",
                                   quote(type.text)));
    }
  };
  if (keyword->type != Type::array) allow(*keyword);
  for (const auto& type : keyword->children) allow(*type);
  return form;
}

Numbers Reader::numbers(const Node& node) {
  Numerals& numerals = schemas_.numerals();
  Numbers result;
  for (const bool lower : {true, false}) {
    const auto limit = [&](const Node& keyword, bool exclusive) {
      schemas_.enter(keyword);
      const Decimal bound = Decimal::read(keyword);
      result = numerals.both(result, lower ? numerals.at_least(bound, exclusive) : numerals.at_most(bound, exclusive));
    };
    // In draft 4 the exclusive keywords are flags on the others.
    const Node* exclusive = node.find(lower ? "exclusiveMinimum" : "exclusiveMaximum");
    if (const Node* bound = node.find(lower ? "minimum" : "maximum"))
      limit(*bound, exclusive != nullptr && exclusive->is_true());
    if (exclusive && exclusive->type != Type::boolean) limit(*exclusive, true);
  }
  if (const Node* divisor = node.find("multipleOf")) result = numerals.both(result, numerals.multiples_of(*divisor));
  return result;
}

Strings Reader::strings(const Node& node, const Strings& formatted) {
  Terms& terms = schemas_.strings();
  std::vector<Term> conditions = {
      terms.repeat(kAnyChar, count_of(node, "minLength", 0), count_of(node, "maxLength", kUnbounded))};
  if (const Node* keyword = node.find("pattern")) conditions.push_back(pattern(*keyword, text_of(*keyword)));
  const Term others = terms.all_of(std::move(conditions));
  const Strings result{terms.all_of({formatted.surely, others}), terms.all_of({formatted.possibly, others})};
  terms.shortest(result.surely);  // now, while a refusal can still name the keyword
  return result;
}

Term Reader::pattern(const Node& keyword, const std::string& text) {
  schemas_.enter(keyword);
  if (const auto known = patterns_.find(text); known != patterns_.end()) return known->second;
  const std::string what = fmt::format("the JSON schema's {}, {}", keyword.describe(), quote(text));
  return patterns_[text] = compile_regex(schemas_.strings(), text, Dialect::ecma, what);
}

Strings Reader::format(const Node& keyword) {
  const std::string& name = text_of(keyword);
  if (const auto known = formats_.find(name); known != formats_.end()) return known->second;
  const auto texts = compile_format(schemas_.strings(), name);
  if (!texts) schemas_.warn(keyword, fmt::format("names the unknown format {}, which is not enforced", quote(name)));
  return formats_[name] = texts.value_or(Strings{});
}

ArrayShape Reader::array(const Node& node) {
  ArrayShape shape{.least = count_of(node, "minItems", 0), .most = count_of(node, "maxItems", kUnbounded)};
  const Node* items = node.find("items");
  if (const Node* prefix = node.find("prefixItems")) {
    shape.prefix = read_list(*prefix);
    shape.rest = read(items);
    // To earlier drafts, `items` covers the prefix too.
    if (references_.draft() < 2020) {
      for (Schema& item : shape.prefix) item = schemas_.all_of({item, shape.rest});
    }
  } else if (items && items->type == Type::array) {
    shape.prefix = read_list(*items);
    shape.rest = read(node.find("additionalItems"));
  } else {
    shape.rest = read(items);
  }
  if (const Node* unique = node.find("uniqueItems")) {
    if (unique->type != Type::boolean) refuse(*unique, "must be true or false");
    if (unique->is_true()) shape.unique = unique;
  }
  if (const Node* contains = node.find("contains")) add_contains(*contains, shape);
  return shape;
}

void Reader::add_contains(const Node& keyword, ArrayShape& shape) {
  const Node& node = *keyword.parent;
  if (const Node* most = node.find("maxContains")) refuse(*most, "is not supported; use maxItems");
  const int32_t least = count_of(node, "minContains", 1);
  if (least > 1) refuse(*node.find("minContains"), "is supported only up to 1; use prefixItems");
  if (least == 1 || references_.draft() < 2019) shape.needs.push_back({0, read(keyword)});
}

std::vector<Property> Reader::ordered_properties(const Node& list, bool are_constants) {
  KeyOrder order{.list_size = static_cast<int32_t>(list.children.size()), .list = --lists_read_};
  std::vector<Property> properties;
  for (const auto& child : children_of(list, Type::object)) {
    properties.push_back({child->key, are_constants ? constant(*child) : read(*child), are_constants, order});
    ++order.index;
  }
  std::ranges::sort(properties, {}, &Property::name);
  return properties;
}

ObjectShape Reader::object(const Node& node) {
  ObjectShape shape{.least = count_of(node, "minProperties", 0), .most = count_of(node, "maxProperties", kUnbounded)};
  if (const Node* properties = node.find("properties")) shape.properties = ordered_properties(*properties, false);
  std::vector<Term> patterns;
  if (const Node* keyword = node.find("patternProperties")) {
    for (const auto& rule : children_of(*keyword, Type::object)) {
      patterns.push_back(pattern(*keyword, rule->key));
      shape.rules.push_back({patterns.back(), read(*rule)});
    }
    for (Property& property : shape.properties) {
      property.schema = schemas_.all_of({property.schema, schemas_.schema_for(shape.rules, property.name)});
    }
  }
  Terms& terms = schemas_.strings();
  shape.rules.push_back({terms.negate(terms.any_of(std::move(patterns))), read(node.find("additionalProperties"))});
  std::erase_if(shape.rules, [](const KeyRule& rule) { return rule.schema == kAnyValue; });
  if (const Node* required = node.find("required"); required && !required->is_false()) add_required(*required, shape);
  return shape;
}

void Reader::add_required(const Node& list, ObjectShape& shape) {
  for (const auto& name : children_of(list, Type::array)) {
    if (name->type != Type::string) refuse(list, "must list strings");
    auto property = std::ranges::lower_bound(shape.properties, name->text, {}, &Property::name);
    if (property == shape.properties.end() || property->name != name->text) {
      schemas_.budget().spend(shape.properties.size());
      property = shape.properties.insert(property, {name->text, schemas_.schema_for(shape.rules, name->text)});
    }
    property->required = true;
  }
}

}  // namespace impasto::grammar
