#include "grammar/schema/json_syntax.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "grammar/schema/reader.hpp"
#include "grammar/schema/respell.hpp"

namespace impasto::grammar {
namespace {

constexpr int32_t kMostWhitespace = 64;  // in one run; with no limit, a model can pad until its budget is gone

class DocumentSyntax final : public JsonSyntax {
 public:
  DocumentSyntax(const Node& root, bool any_key_order) : document_(add_schema(root, {any_key_order})) {}

  std::unique_ptr<Syntax> clone() const override { return std::make_unique<DocumentSyntax>(*this); }
  std::vector<Frame> start() override { return {space(), document_}; }

 private:
  Frame document_;
};

}  // namespace

JsonSyntax::JsonSyntax() : plan_(std::make_shared<Plan>()) {
  Terms& text = lexicon.text;
  space_.subject = text.repeat(text.chars({{'\t', '\n'}, {'\r', '\r'}, {' ', ' '}}), 0, kMostWhitespace);
}

Frame JsonSyntax::add_schema(const Node& root, const Notation& notation) {
  auto value = static_cast<int32_t>(plan_->values.size());
  const size_t first_object = plan_->objects.size();
  Schemas schemas(*this, notation.quote.empty() ? lexicon.strings : lexicon.text, root);
  try {
    const Schema schema = Reader(root, schemas).read_all();
    schemas.enter(root);
    extend_plan(*plan_, schemas, lexicon.text, schema, notation.any_key_order);
    schemas.enter(root);
    if (!notation.quote.empty()) {
      respell(std::span(plan_->values).subspan(value), std::span(plan_->objects).subspan(first_object), lexicon.text,
              notation.quote);
    }
    if (notation.is_object) value = add_objects_of(value);
    find_costs();
  } catch (const TooComplex& error) {
    refuse(schemas.place(), fmt::format("cannot be compiled, since {}", error.what()));
  }
  if (costs_[value] == kNever) {
    refuse(culprit(value),
           fmt::format("is unsatisfiable: no JSON {} is valid there", notation.is_object ? "object" : "value"));
  }
  return {Symbol::value, value};
}

// As a value of its own, since the whole one may be part of itself.
int32_t JsonSyntax::add_objects_of(int32_t value) {
  ValuePlan objects{.objects = plan_->values[value].objects};
  std::erase_if(objects.objects, [&](int32_t object) { return plan_->objects[object].is_set; });
  plan_->values.push_back(std::move(objects));
  plan_->origins.push_back(plan_->origins[value]);
  return static_cast<int32_t>(plan_->values.size()) - 1;
}

Alternatives JsonSyntax::expand(const Frame& frame) {
  switch (frame.symbol) {
    case Symbol::value: return expand_value(plan_->values[frame.subject]);
    case Symbol::items: return expand_items(frame.subject, {frame.position, frame.detail});
    case Symbol::members: return expand_members(frame.subject);
    case Symbol::key: return expand_key(frame.subject);
    default: return expand_after_key(frame.subject, frame.position);
  }
}

Cost JsonSyntax::cost(const Frame& frame) {
  if (frame.symbol == Symbol::value) return costs_[frame.subject];
  if (frame.symbol == Symbol::items) {
    return closing_cost(plan_->arrays[frame.subject], ArrayProgress{frame.position, frame.detail});
  }
  const auto& [object, progress] = objects_[frame.subject];
  const ObjectPlan& plan = plan_->objects[object];
  if (frame.symbol == Symbol::members) return closing_cost(plan, progress);
  if (frame.symbol == Symbol::after_key) return cost_after_key(plan, progress, frame.position);
  Cost best = kNever;
  for (const int32_t slot : progress.next_slots(plan)) {
    if (plan.slots[slot].is_bare) continue;
    best = std::min(best, plus(plan.slots[slot].key_cost + 1, cost_after_key(plan, progress, slot)));
  }
  return best;
}

Frame JsonSyntax::string(Term content) const {
  return {lexicon.strings.is_literal(content) ? Symbol::literal_string : Symbol::string, content};
}

Frame JsonSyntax::members(int32_t object, ObjectProgress progress) {
  constexpr size_t kSlotsPerWord = 15;
  std::vector<int32_t> key = {object, progress.count, progress.needs};
  for (size_t i = 0; i < progress.slots.size(); ++i) {
    if (i % kSlotsPerWord == 0) key.push_back(0);
    key.back() = key.back() << 2 | static_cast<int32_t>(progress.slots[i]);
  }
  const int32_t id = object_keys_.intern(key);
  if (object_keys_.size() > objects_.size()) objects_.push_back({object, std::move(progress)});
  return {Symbol::members, id};
}

Frame JsonSyntax::after_key(int32_t id, int32_t slot) {
  const auto& [object, progress] = objects_[id];
  const ObjectPlan& plan = plan_->objects[object];
  return plan.is_set ? members(object, progress.after(plan, slot, 0)) : Frame{Symbol::after_key, id, slot};
}

Alternatives JsonSyntax::expand_value(const ValuePlan& value) {
  Alternatives result;
  result.add({{Symbol::text, value.scalars}});
  result.add({mark('"'), string(value.strings)});
  for (const int32_t array : value.arrays) {
    result.add({mark('['), space_, {Symbol::items, array, 0, plan_->arrays[array].needs}});
  }
  for (const int32_t object : value.objects) {
    const ObjectPlan& plan = plan_->objects[object];
    result.add({mark(plan.is_set ? '[' : '{'), space_, members(object, ObjectProgress::start(plan))});
  }
  return result;
}

Alternatives JsonSyntax::expand_items(int32_t array, const ArrayProgress& progress) {
  const ArrayPlan& plan = plan_->arrays[array];
  Alternatives result;
  if (progress.count >= plan.least && progress.needs == 0) result.add({mark(']')});
  const auto choices = progress.choices(plan);
  for (size_t i = 0; i < choices.size(); ++i) {
    if (!is_useful(choices, i, progress.needs)) continue;
    const ArrayProgress next = progress.after(plan, choices[i]);
    const Frame item{Symbol::value, choices[i].value};
    const Frame rest{Symbol::items, array, next.count, next.needs};
    if (progress.count == 0) {
      result.add({item, space_, rest});
    } else {
      result.add({mark(','), space_, item, space_, rest});
    }
  }
  return result;
}

Alternatives JsonSyntax::expand_members(int32_t id) {
  const auto& [object, progress] = objects_[id];
  const ObjectPlan& plan = plan_->objects[object];
  Alternatives result;
  if (progress.remaining(plan, costs_, budget) == 0) result.add({mark(plan.is_set ? ']' : '}')});
  const auto add_member = [&, is_first = progress.count == 0](auto... frames) {
    if (is_first) {
      result.add({frames...});
    } else {
      result.add({mark(','), space_, frames...});
    }
  };
  add_member(mark('"'), Frame{Symbol::key, id});
  if (std::ranges::none_of(plan.slots, &Slot::is_bare)) return result;
  for (const int32_t slot : progress.next_slots(plan)) {
    if (!plan.slots[slot].is_bare) continue;
    add_member(Frame{Symbol::text, plan.slots[slot].keys}, space_, after_key(id, slot));
  }
  return result;
}

Alternatives JsonSyntax::expand_key(int32_t id) {
  const auto& [object, progress] = objects_[id];
  const ObjectPlan& plan = plan_->objects[object];
  Alternatives result;
  for (const int32_t slot : progress.next_slots(plan)) {
    if (plan.slots[slot].is_bare) continue;
    result.add({string(plan.slots[slot].keys), space_, after_key(id, slot)});
  }
  return result;
}

Alternatives JsonSyntax::expand_after_key(int32_t id, int32_t slot) {
  const auto& [object, progress] = objects_[id];
  const ObjectPlan& plan = plan_->objects[object];
  const std::vector<Choice>& choices = plan.slots[slot].choices;
  Alternatives result;
  for (size_t i = 0; i < choices.size(); ++i) {
    if (!is_useful(choices, i, progress.needs)) continue;
    const Frame rest = members(object, progress.after(plan, slot, static_cast<int32_t>(i)));
    result.add({mark(':'), space_, {Symbol::value, choices[i].value}, space_, rest});
  }
  return result;
}

/// The members or items still needed, and the closing bracket. The first one takes no comma.
template <typename ContainerPlan, typename Progress>
Cost JsonSyntax::closing_cost(const ContainerPlan& plan, const Progress& progress) {
  const Cost remaining = progress.remaining(plan, costs_, budget);
  return plus(remaining, progress.count == 0 && remaining > 0 ? 0 : 1);
}

Cost JsonSyntax::cost_after_key(const ObjectPlan& plan, const ObjectProgress& progress, int32_t slot) {
  const std::vector<Choice>& choices = plan.slots[slot].choices;
  Cost best = kNever;
  for (size_t i = 0; i < choices.size(); ++i) {
    if (!is_useful(choices, i, progress.needs)) continue;
    const Cost value = plan.is_set ? 0 : plus(1, costs_[choices[i].value]);
    best = std::min(best, plus(value, closing_cost(plan, progress.after(plan, slot, static_cast<int32_t>(i)))));
  }
  return best;
}

Cost JsonSyntax::cost_of(const ValuePlan& value) {
  Cost best = std::min(lexicon.text.shortest(value.scalars), plus(2, lexicon.strings.shortest(value.strings)));
  for (const int32_t array : value.arrays) {
    const ArrayPlan& plan = plan_->arrays[array];
    best = std::min(best, plus(1, closing_cost(plan, ArrayProgress{0, plan.needs})));
  }
  for (const int32_t object : value.objects) {
    const ObjectPlan& plan = plan_->objects[object];
    best = std::min(best, plus(1, closing_cost(plan, ObjectProgress::start(plan))));
  }
  return best;
}

// The least fixed point, so a value that can only hold itself stays at kNever.
void JsonSyntax::find_costs() {
  const size_t known = costs_.size();
  costs_.resize(plan_->values.size(), kNever);
  for (bool changed = true; std::exchange(changed, false);) {
    budget.spend(4 * (costs_.size() - known));
    for (size_t i = costs_.size(); i-- > known;) {
      const Cost lowered = cost_of(plan_->values[i]);
      changed |= lowered < std::exchange(costs_[i], lowered);
    }
  }
}

/// Follows required keys down to the part that makes a value unsatisfiable.
const Node& JsonSyntax::culprit(int32_t value) const {
  const auto is_at_fault = [&](const Slot& slot) { return slot.required && costs_[slot.choices[0].value] == kNever; };
  for (int depth = 0; depth < kMostGroupDepth && plan_->values[value].objects.size() == 1; ++depth) {
    const std::vector<Slot>& slots = plan_->objects[plan_->values[value].objects.front()].slots;
    const auto slot = std::ranges::find_if(slots, is_at_fault);
    if (slot == slots.end()) break;
    value = slot->choices.front().value;
  }
  return *plan_->origins[value];
}

std::unique_ptr<Syntax> compile_json_schema(std::string_view text, bool any_key_order) {
  return std::make_unique<DocumentSyntax>(*parse_document(text), any_key_order);
}

}  // namespace impasto::grammar
