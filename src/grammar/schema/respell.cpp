#include "grammar/schema/respell.hpp"

#include <utility>

namespace impasto::grammar {
namespace {

/// Words with no punctuation of the notation in them, and single spaces between.
Term plain_keys(Terms& text) {
  std::vector<Term> reserved = {text.range(0, ' ')};
  for (const char c : std::string_view("\",:<[]{}")) reserved.push_back(text.range(c, c));
  const Term word = text.repeat(text.without(kAnyChar, text.any_of(std::move(reserved))), 1, kUnbounded);
  return text.concat(word, text.repeat(text.concat(text.literal(" "), word), 0, kUnbounded));
}

}  // namespace

Term text_without(Terms& text, std::string_view marker) {
  return text.negate(text.sequence({kAnything, text.literal(marker), kAnything}));
}

void respell(std::span<ValuePlan> values, std::span<ObjectPlan> objects, Terms& text, std::string_view quote) {
  const Term mark = text.literal(quote);
  const Term quotable = text_without(text, quote);
  const Term plain = plain_keys(text);
  const auto quoted = [&](Term strings) { return text.sequence({mark, text.all_of({strings, quotable}), mark}); };

  for (ValuePlan& value : values) {
    value.scalars = text.any_of({value.scalars, quoted(std::exchange(value.strings, kNothing))});
  }
  for (ObjectPlan& object : objects) {
    for (Slot& slot : object.slots) {
      if (std::exchange(slot.is_bare, true)) continue;
      slot.keys = text.any_of({quoted(slot.keys), object.is_set ? kNothing : text.all_of({slot.keys, plain})});
      slot.key_cost = text.shortest(slot.keys);
    }
  }
}

}  // namespace impasto::grammar
