#include "grammar/schema/schemas.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"

namespace impasto::grammar {
namespace {

constexpr size_t kMostShapes = 1024;
constexpr size_t kMostShapesAfterNegation = 128;
constexpr size_t kMostWarnings = 100;
constexpr int kMostProbeDepth = 8;

}  // namespace

Schemas::Schemas(Syntax& syntax, Terms& strings, const Node& root)
    : syntax_(syntax), strings_(strings), numerals_(syntax.lexicon.text), place_(&root) {
  atom({});
  atom(Form::everything());
}

void Schemas::warn(const Node& keyword, std::string_view problem) {
  std::vector<std::string>& warnings = syntax_.warnings;
  if (warnings.size() == kMostWarnings) return;
  std::string warning = fmt::format("the JSON schema's {} {}", keyword.describe(), problem);
  if (std::ranges::find(warnings, warning) == warnings.end()) warnings.push_back(std::move(warning));
}

Schema Schemas::add(Kind kind, std::vector<Schema> operands) {
  budget().spend(8 + operands.size());
  operands.insert(operands.begin(), static_cast<int32_t>(kind));
  const Schema schema = keys_.intern(operands);
  if (keys_.size() > entries_.size()) entries_.emplace_back();
  return schema;
}

std::vector<Schema> Schemas::operands_of(Schema schema) const {
  const auto key = keys_[schema];
  return {key.begin() + 1, key.end()};
}

Schema Schemas::atom(Form form) {
  const Schema schema = add(Kind::atom, {static_cast<Schema>(entries_.size())});
  entries_[schema].form = std::move(form);
  return schema;
}

Schema Schemas::placeholder() { return add(Kind::placeholder, {static_cast<Schema>(entries_.size())}); }

Schema Schemas::with_keys(Schema names) { return names == kAnyValue ? kAnyValue : add(Kind::with_keys, {names}); }

Schema Schemas::join(Kind kind, std::vector<Schema> operands, Schema neutral, Schema absorbing) {
  for (size_t i = 0, given = operands.size(); i < given; ++i) {
    if (operands[i] == absorbing) return absorbing;
    if (kind_of(operands[i]) != kind) continue;
    const std::vector<Schema> nested = operands_of(std::exchange(operands[i], neutral));
    budget().spend(nested.size());
    operands.insert(operands.end(), nested.begin(), nested.end());
  }
  std::erase(operands, neutral);
  make_set(operands);
  for (const Schema operand : operands) {
    if (kind_of(operand) == Kind::negation && std::ranges::binary_search(operands, keys_[operand][1])) return absorbing;
  }
  if (operands.size() <= 1) return operands.empty() ? neutral : operands.front();
  return add(kind, std::move(operands));
}

Schema Schemas::all_of(std::vector<Schema> conditions) {
  return join(Kind::all_of, std::move(conditions), kAnyValue, kNoValue);
}

Schema Schemas::any_of(std::vector<Schema> options) {
  return join(Kind::any_of, std::move(options), kNoValue, kAnyValue);
}

Schema Schemas::negate(Schema schema) {
  if (schema == kNoValue) return kAnyValue;
  if (schema == kAnyValue) return kNoValue;
  return kind_of(schema) == Kind::negation ? keys_[schema][1] : add(Kind::negation, {schema});
}

Schema Schemas::label(Schema schema, const Node& keyword) {
  if (schema > kAnyValue && !entries_[schema].keyword) entries_[schema].keyword = &keyword;
  return schema;
}

// A schema that the algebra derived is placed where the first of its parts was written.
void Schemas::enter(Schema schema) {
  while (!entries_[schema].keyword && kind_of(schema) >= Kind::all_of) schema = keys_[schema][1];
  if (entries_[schema].keyword) place_ = entries_[schema].keyword;
}

const Form& Schemas::form(Schema schema) {
  Entry& entry = entries_[schema];
  if (entry.form) return *entry.form;
  const Budget::Level level(budget());
  const Node* outer = place_;
  enter(schema);
  if (std::exchange(entry.in_progress, true)) {
    refuse(*place_, "leads back to itself with no object or array in between");
  }
  entry.form = normalize(schema);
  entry.in_progress = false;
  place_ = outer;
  return *entry.form;
}

Form Schemas::normalize(Schema schema) {
  const std::vector<Schema> operands = operands_of(schema);
  switch (kind_of(schema)) {
    case Kind::atom:
    case Kind::placeholder: return disjunction({entries_[schema].target});
    case Kind::all_of: return conjunction(operands);
    case Kind::any_of: return disjunction(operands);
    case Kind::negation: return conjunction({schema});
    case Kind::with_keys: break;
  }
  Form result = Form::everything();
  const Strings& keys = form(operands.front()).strings;
  result.objects.front().rules.push_back({strings().negate(keys.surely), kNoValue});
  result.narrowed = keys.surely != keys.possibly;
  return result;
}

// Negations come last, when most of what they remove no longer overlaps what is left.
Form Schemas::conjunction(const std::vector<Schema>& conditions) {
  Form result = Form::everything();
  for (const Schema condition : conditions) {
    if (kind_of(condition) == Kind::negation) continue;
    const Form& part = form(condition);
    const Node* whole = place_;
    if (part.arrays.size() > 1 || part.objects.size() > 1) enter(condition);  // it is what multiplies the shapes
    result = intersect(result, part);
    place_ = whole;
  }
  for (const Schema condition : conditions) {
    if (kind_of(condition) == Kind::negation) result = subtract(std::move(result), form(keys_[condition][1]));
  }
  return result;
}

Form Schemas::disjunction(const std::vector<Schema>& options) {
  Form result;
  std::vector<Term> surely;
  std::vector<Term> possibly;
  std::vector<Term> sure_texts;
  std::vector<Term> possible_texts;
  for (const Schema option : options) {
    const Form& part = form(option);
    result.words |= part.words;
    result.narrowed |= part.narrowed;
    surely.push_back(part.numbers.surely);
    possibly.push_back(part.numbers.possibly);
    sure_texts.push_back(part.strings.surely);
    possible_texts.push_back(part.strings.possibly);
    for (const ArrayShape& shape : part.arrays) include(result.arrays, shape);
    for (const ObjectShape& shape : part.objects) {
      budget().spend(4 * shape.properties.size());
      include(result.objects, shape);
    }
  }
  Terms& numerals = syntax_.lexicon.text;
  result.numbers = {numerals.any_of(std::move(surely)), numerals.any_of(std::move(possibly))};
  result.strings = {strings().any_of(std::move(sure_texts)), strings().any_of(std::move(possible_texts))};
  return result;
}

template <typename Shape>
void Schemas::include(std::vector<Shape>& shapes, Shape shape) {
  budget().spend(8 + shapes.size());
  if (shape == Shape{}) shapes.clear();
  if (!shapes.empty() && (shapes.front() == Shape{} || std::ranges::find(shapes, shape) != shapes.end())) return;
  if (shapes.size() == kMostShapes) {
    throw TooComplex(fmt::format("a value has more than {} alternative shapes", kMostShapes));
  }
  shapes.push_back(std::move(shape));
}

template <typename Shape>
std::vector<Shape> Schemas::intersect(const std::vector<Shape>& a, const std::vector<Shape>& b) {
  const bool multiplies = a.size() * b.size() > 1;
  std::vector<Shape> result;
  for (const Shape& first : a) {
    for (const Shape& second : b) {
      Shape both = meet(first, second);
      if (!multiplies || !is_surely_empty(both)) include(result, std::move(both));
    }
  }
  return result;
}

Form Schemas::intersect(const Form& a, const Form& b) {
  return {.words = static_cast<uint8_t>(a.words & b.words),
          .numbers = numerals_.both(a.numbers, b.numbers),
          .strings = {strings().all_of({a.strings.surely, b.strings.surely}),
                      strings().all_of({a.strings.possibly, b.strings.possibly})},
          .arrays = intersect(a.arrays, b.arrays),
          .objects = intersect(a.objects, b.objects),
          .narrowed = a.narrowed || b.narrowed};
}

template <typename Shape>
std::vector<Shape> Schemas::subtract(std::vector<Shape> shapes, const Shape& removed, bool& narrowed) {
  std::vector<Shape> result;
  std::vector<Shape> overlapping;
  for (Shape& shape : shapes)
    (is_surely_empty(meet(shape, removed)) ? result : overlapping).push_back(std::move(shape));
  if (overlapping.empty()) return result;
  for (const Shape& violation : violations(removed)) {
    for (const Shape& shape : overlapping) {
      Shape part = meet(shape, violation);
      if (is_surely_empty(part)) continue;
      if (result.size() >= std::max(kMostShapesAfterNegation, shapes.size())) {
        narrowed = true;
        return result;
      }
      include(result, std::move(part));
    }
  }
  return result;
}

Form Schemas::subtract(Form form, const Form& removed) {
  if (removed.narrowed) {
    throw TooComplex("it negates a part that has too many alternative shapes, or a format in propertyNames");
  }
  form.words &= ~removed.words;
  if (!numerals_.is_empty(numerals_.both(form.numbers, removed.numbers))) {
    form.numbers = numerals_.both(form.numbers, numerals_.negate(removed.numbers));
  }
  const auto less = [&](Term texts, Term others) {
    return strings().is_empty(strings().all_of({texts, others})) ? texts : strings().without(texts, others);
  };
  form.strings = {less(form.strings.surely, removed.strings.possibly),
                  less(form.strings.possibly, removed.strings.surely)};
  bool narrowed = false;
  for (const ArrayShape& shape : removed.arrays) form.arrays = subtract(std::move(form.arrays), shape, narrowed);
  for (const ObjectShape& shape : removed.objects) form.objects = subtract(std::move(form.objects), shape, narrowed);
  if (narrowed) {
    warn(*place_, fmt::format("can be met in over {} ways, so only the simplest are allowed; a required "
                              "property with a const in each branch avoids this",
                              kMostShapesAfterNegation));
  }
  form.narrowed |= narrowed;
  return form;
}

// Whether normalizing `schema` would need a form that is being computed, as it may below a recursive reference.
bool Schemas::awaits_a_form(Schema schema) {
  const Entry& entry = entries_[schema];
  if (entry.form || entry.in_progress) return entry.in_progress;
  const Budget::Level level(budget());
  budget().spend(2);
  if (kind_of(schema) == Kind::placeholder) return awaits_a_form(entry.target);
  return std::ranges::any_of(operands_of(schema), [&](Schema operand) { return awaits_a_form(operand); });
}

bool Schemas::is_surely_empty(Schema schema) {
  Entry& entry = entries_[schema];
  if (entry.surely_empty) return *entry.surely_empty;
  if (schema == kNoValue) return true;
  if (probe_depth_ == kMostProbeDepth || awaits_a_form(schema)) return false;
  ++probe_depth_;
  const Form& values = form(schema);
  const auto is_empty = [&](const auto& shape) { return is_surely_empty(shape); };
  entry.surely_empty = false;  // for a shape that holds itself
  entry.surely_empty = !values.narrowed && values.words == 0 && strings().is_empty(values.strings.possibly) &&
                       numerals_.is_empty(values.numbers) && std::ranges::all_of(values.arrays, is_empty) &&
                       std::ranges::all_of(values.objects, is_empty);
  --probe_depth_;
  return *entry.surely_empty;
}

}  // namespace impasto::grammar
