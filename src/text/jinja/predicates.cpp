// Jinja's tests: what may follow `is`.

#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"

namespace impasto::jinja {
namespace {

template <Kind... kinds>
Value is_kind(const Value& self, const Call& /*call*/) {
  return Value::boolean((self.is(kinds) || ...));
}

template <bool truth>
Value is_exactly(const Value& self, const Call& /*call*/) {
  return Value::boolean(self.same_as(Value::boolean(truth)));
}

template <char... symbol>
Value compares(const Value& self, const Call& call) {
  static constexpr std::array kSymbol = {symbol...};
  return Value::boolean(compare({kSymbol.data(), kSymbol.size()}, self, call[0]));
}

Value leaves(const Value& self, const Value& divisor, int remainder) {
  return Value::boolean(equal(arithmetic("%", self, divisor), Value::integer(remainder)));
}

bool is_sequence(const Value& value) {
  return value.is_string() || value.is_indexed() || value.is(Kind::dict) || value.is(Kind::undefined);
}

Value is_iterable(const Value& self, const Call& /*call*/) {
  return Value::boolean(is_sequence(self) || self.has_items() || self.as<Generator>() != nullptr);
}

Value is_callable(const Value& self, const Call& /*call*/) {
  return Value::boolean(self.as<Function>() != nullptr || self.is(Kind::undefined));
}

constexpr auto kTests = std::to_array<Builtin>({
    {"defined", "", [](const Value& self, const Call&) { return Value::boolean(!self.is(Kind::undefined)); }},
    {"undefined", "", is_kind<Kind::undefined>},
    {"none", "", is_kind<Kind::none>},
    {"string", "", is_kind<Kind::string, Kind::markup>},
    {"escaped", "", is_kind<Kind::markup>},
    {"mapping", "", is_kind<Kind::dict>},
    {"boolean", "", is_kind<Kind::boolean>},
    {"integer", "", is_kind<Kind::integer>},
    {"float", "", is_kind<Kind::floating>},
    {"number", "", is_kind<Kind::boolean, Kind::integer, Kind::floating>},
    {"true", "", is_exactly<true>},
    {"false", "", is_exactly<false>},
    {"sequence", "", [](const Value& self, const Call&) { return Value::boolean(is_sequence(self)); }},
    {"iterable", "", is_iterable},
    {"callable", "", is_callable},
    {"sameas", "other", [](const Value& self, const Call& call) { return Value::boolean(self.same_as(call[0])); }},
    {"even", "", [](const Value& self, const Call&) { return leaves(self, Value::integer(2), 0); }},
    {"odd", "", [](const Value& self, const Call&) { return leaves(self, Value::integer(2), 1); }},
    {"divisibleby", "num", [](const Value& self, const Call& call) { return leaves(self, call[0], 0); }},
    {"lower", "", [](const Value& self, const Call&) { return call_string_method("islower", self); }},
    {"upper", "", [](const Value& self, const Call&) { return call_string_method("isupper", self); }},
    {"in", "seq", compares<'i', 'n'>},
    {"==", "other", compares<'=', '='>},
    {"eq", "other", compares<'=', '='>},
    {"equalto", "other", compares<'=', '='>},
    {"!=", "other", compares<'!', '='>},
    {"ne", "other", compares<'!', '='>},
    {"<", "other", compares<'<'>},
    {"lt", "other", compares<'<'>},
    {"lessthan", "other", compares<'<'>},
    {"<=", "other", compares<'<', '='>},
    {"le", "other", compares<'<', '='>},
    {">", "other", compares<'>'>},
    {"gt", "other", compares<'>'>},
    {"greaterthan", "other", compares<'>'>},
    {">=", "other", compares<'>', '='>},
    {"ge", "other", compares<'>', '='>},
});

}  // namespace

std::span<const Builtin> tests() { return kTests; }

}  // namespace impasto::jinja
