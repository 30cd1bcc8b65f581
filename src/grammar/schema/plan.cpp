#include "grammar/schema/plan.hpp"

#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>

#include "core/error.hpp"
#include "core/utf8.hpp"

namespace impasto::grammar {
namespace {

constexpr size_t kMostNeeds = 8;
constexpr size_t kMostKeyClasses = 256;
constexpr size_t kMostSetStrings = 4096;
constexpr size_t kMostSetNumerals = 1024;

/// A need that some key or item is in a position to meet.
struct OpenNeed {
  Needs bit;
  Schema schema;
};

Needs all_needs(size_t count) {
  if (count > kMostNeeds) {
    throw TooComplex(fmt::format("a value must contain more than {} different kinds of item or key", kMostNeeds));
  }
  return (1 << count) - 1;
}

[[noreturn]] void refuse_set(const Node& unique) {
  refuse(unique,
         fmt::format("is supported only for items from a fixed set of up to {} strings, {} numerals, booleans and "
                     "null; give the items an enum, or remove it (in Pydantic, use list instead of set) and drop "
                     "duplicates afterwards",
                     kMostSetStrings, kMostSetNumerals));
}

/// Every text that `term` matches. Refuses `unique` if there are more than `most`.
std::vector<std::string> list_matches(Terms& terms, Term term, size_t most, const Node& unique) {
  std::vector<std::string> matches;
  for (std::vector<std::pair<std::string, Term>> open = {{"", term}}; !open.empty();) {
    const auto [prefix, rest] = std::move(open.back());
    open.pop_back();
    if (terms.is_nullable(rest)) matches.push_back(prefix);
    for (const Edge& edge : terms.edges(rest)) {
      for (char32_t c = edge.first; c <= edge.last && !terms.is_empty(edge.next); ++c) {
        terms.budget().spend(1 + prefix.size() / 64);
        append_utf8(open.emplace_back(prefix, edge.next).first, c);
        if (matches.size() + open.size() > most) refuse_set(unique);
      }
    }
  }
  return matches;
}

class Planner {
 public:
  Planner(Plan& plan, Schemas& schemas, Terms& text, bool any_key_order)
      : schemas_(schemas),
        text_(text),
        strings_(schemas.strings()),
        any_key_order_(any_key_order),
        sources_(plan.values.size()),
        plan_(plan) {}

  void add(Schema root) && {
    value_of(root);
    while (plan_.values.size() < sources_.size()) {
      const Schema schema = sources_[plan_.values.size()];
      schemas_.enter(schema);
      plan_.values.push_back(value(schemas_.form(schema)));
      plan_.origins.push_back(&schemas_.place());
    }
  }

 private:
  struct KeyClass {
    Term keys;
    Schema schema;
    std::vector<OpenNeed> needs;
  };

  int32_t value_of(Schema schema) {
    schemas_.budget().spend(16);
    const auto [known, is_new] = values_.try_emplace(schema, static_cast<int32_t>(sources_.size()));
    if (is_new) sources_.push_back(schema);
    return known->second;
  }

  std::vector<Term> words(const Form& form) {
    std::vector<Term> result;
    if ((form.words & Form::kNull) != 0) result.push_back(text_.literal("null"));
    if ((form.words & Form::kFalse) != 0) result.push_back(text_.literal("false"));
    if ((form.words & Form::kTrue) != 0) result.push_back(text_.literal("true"));
    return result;
  }

  ValuePlan value(const Form& form) {
    ValuePlan result{.scalars = text_.any_of({text_.any_of(words(form)), schemas_.numerals().spellings(form.numbers)}),
                     .strings = form.strings.surely};
    text_.shortest(result.scalars);  // now, while a refusal can still name the place
    strings_.shortest(result.strings);
    for (const ArrayShape& shape : form.arrays) {
      if (shape.unique && shape.most > 1) {
        result.objects.push_back(static_cast<int32_t>(plan_.objects.size()));
        plan_.objects.push_back(set(shape));
      } else {
        result.arrays.push_back(static_cast<int32_t>(plan_.arrays.size()));
        plan_.arrays.push_back(array(shape));
      }
    }
    for (const ObjectShape& shape : form.objects) {
      result.objects.push_back(static_cast<int32_t>(plan_.objects.size()));
      plan_.objects.push_back(object(shape));
    }
    return result;
  }

  // One for each subset of `needs`, less those that any value meets.
  std::vector<Choice> choices(Schema schema, const std::vector<OpenNeed>& needs) {
    std::vector<Choice> result = {{value_of(schema)}};
    for (const OpenNeed& need : needs) {
      for (size_t i = 0, before = result.size(); i < before; ++i) {
        const Schema plain = sources_[result[i].value];
        const Schema both = schemas_.all_of({plain, need.schema});
        if (both == plain) {
          result[i].meets |= need.bit;
        } else if (both != kNoValue) {
          result.push_back({value_of(both), result[i].meets | need.bit});
        }
      }
    }
    return result;
  }

  ArrayPlan array(const ArrayShape& shape) {
    ArrayPlan result{.needs = all_needs(shape.needs.size()), .least = shape.least, .most = shape.most};
    size_t rest_index = shape.prefix.size();
    for (const NeededItem& need : shape.needs) rest_index = std::max<size_t>(rest_index, need.first_index);
    for (size_t index = 0; index <= rest_index; ++index) {
      std::vector<OpenNeed> needs;
      for (size_t i = 0; i < shape.needs.size(); ++i) {
        if (std::cmp_less_equal(shape.needs[i].first_index, index)) needs.push_back({1 << i, shape.needs[i].schema});
      }
      result.positions.push_back(choices(shape.item(index), needs));
    }
    return result;
  }

  ObjectPlan set(const ArrayShape& shape) {
    const Form& item = schemas_.form(shape.rest);
    if (!shape.prefix.empty() || !shape.needs.empty()) {
      refuse(*shape.unique,
             "is not supported together with a tuple or contains; remove it and drop duplicates afterwards");
    }
    if (!item.arrays.empty() || !item.objects.empty()) refuse_set(*shape.unique);
    ObjectPlan result{.least = shape.least, .most = shape.most, .is_set = true};
    for (const std::string& text : list_matches(strings_, item.strings.surely, kMostSetStrings, *shape.unique)) {
      result.slots.push_back(slot(strings_.literal(text), kAnyValue, {}));
    }
    for (const Term bare : bare_items(item, *shape.unique)) {
      result.slots.push_back(
          {.keys = bare, .key_cost = text_.shortest(bare), .is_bare = true, .choices = choices(kAnyValue, {})});
    }
    return result;
  }

  // A term for each value that is no string. Numerals such as 1 and 1.0 share one.
  std::vector<Term> bare_items(const Form& item, const Node& unique) {
    std::map<double, std::vector<Term>> numbers;
    const Term numerals = schemas_.numerals().spellings(item.numbers);
    for (const std::string& numeral : list_matches(text_, numerals, kMostSetNumerals, unique)) {
      numbers[Decimal::parse(numeral).rounded()].push_back(text_.literal(numeral));
    }
    std::vector<Term> result = words(item);
    for (const auto& number : numbers) result.push_back(text_.any_of(number.second));
    return result;
  }

  Slot slot(Term keys, Schema schema, const std::vector<OpenNeed>& needs) {
    return {.keys = keys, .key_cost = strings_.shortest(keys), .choices = choices(schema, needs)};
  }

  ObjectPlan object(const ObjectShape& shape) {
    ObjectPlan result{.needs = all_needs(shape.needs.size()), .least = shape.least, .most = shape.most};
    std::vector<const Property*> properties;
    for (const Property& property : shape.properties) {
      if (property.required || property.schema != kNoValue) properties.push_back(&property);
    }
    std::ranges::sort(properties, {}, [](const Property* property) { return std::pair(property->order, property); });
    for (const Property* property : properties) {
      std::vector<OpenNeed> needs;
      for (size_t i = 0; i < shape.needs.size(); ++i) {
        if (strings_.matches(shape.needs[i].keys, property->name)) needs.push_back({1 << i, shape.needs[i].schema});
      }
      Slot& added = result.slots.emplace_back(slot(strings_.literal(property->name), property->schema, needs));
      added.required = property->required;
      added.list = any_key_order_ ? 0 : property->order.list;
    }
    for (const KeyClass& undeclared : key_classes(shape)) {
      const Term keys = strings_.without(undeclared.keys, schemas_.declared_keys(shape));
      if (strings_.is_empty(keys)) continue;
      result.slots.emplace_back(slot(keys, undeclared.schema, undeclared.needs)).repeats = true;
    }
    if (std::cmp_greater(shape.least, result.slots.size()) && !result.slots.empty() && result.slots.back().repeats) {
      refuse(schemas_.place(),
             fmt::format("needs {} distinct keys, but minProperties cannot count undeclared keys beyond "
                         "the first; declare more properties",
                         shape.least));
    }
    return result;
  }

  // Splits all keys by which rules and needs they match.
  std::vector<KeyClass> key_classes(const ObjectShape& shape) {
    std::vector<KeyClass> classes = {{kAnything, kAnyValue, {}}};
    const auto split = [&](Term keys, const auto& mark) {
      for (size_t i = 0, before = classes.size(); i < before; ++i) {
        KeyClass inside = classes[i];
        inside.keys = strings_.all_of({inside.keys, keys});
        if (strings_.is_empty(inside.keys)) continue;
        mark(inside);
        classes[i].keys = strings_.without(classes[i].keys, keys);
        classes.push_back(std::move(inside));
      }
      std::erase_if(classes, [&](const KeyClass& c) { return c.schema == kNoValue || strings_.is_empty(c.keys); });
      if (classes.size() > kMostKeyClasses) {
        throw TooComplex(fmt::format("an object's patterns overlap in more than {} ways", kMostKeyClasses));
      }
    };
    for (const KeyRule& rule : shape.rules) {
      split(rule.keys, [&](KeyClass& inside) { inside.schema = schemas_.all_of({inside.schema, rule.schema}); });
    }
    for (size_t i = 0; i < shape.needs.size(); ++i) {
      split(shape.needs[i].keys, [&](KeyClass& inside) { inside.needs.push_back({1 << i, shape.needs[i].schema}); });
    }
    return classes;
  }

  Schemas& schemas_;
  Terms& text_;
  Terms& strings_;
  bool any_key_order_;
  std::vector<Schema> sources_;
  std::unordered_map<Schema, int32_t> values_;
  Plan& plan_;
};

}  // namespace

void extend_plan(Plan& plan, Schemas& schemas, Terms& text, Schema root, bool any_key_order) {
  Planner(plan, schemas, text, any_key_order).add(root);
}

}  // namespace impasto::grammar
