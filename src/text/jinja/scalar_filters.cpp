#include <cmath>

#include "text/jinja/builtins.hpp"
#include "text/jinja/format.hpp"
#include "text/jinja/literals.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace impasto::jinja {
namespace {

Value default_to(const Value& self, const Call& call) {
  return self.is(Kind::undefined) || (call.flag(1) && !self.truthy()) ? call.get(0, Value::string("")) : self;
}

Value replace(const Value& self, const Call& call) {
  return Value::string(replace_text(to_text(self), to_text(call[0]), to_text(call[1]), call.integer(2, -1)));
}

// Unlike str.title(), this starts a word only after a space, a hyphen or an opening bracket.
Value title(const Value& self, const Call& /*call*/) {
  Buffer out;
  std::string word;
  const auto end_word = [&] {
    const size_t first = character_offset(word, 1);
    out += change_case(word.substr(0, first), Case::upper);
    out += change_case(word.substr(first), Case::lower);
    word.clear();
  };
  for_each_character(to_text(self), [&](char32_t c, std::string_view bytes) {
    word += bytes;
    if (is_space(c) || std::u32string_view(U"-({[<").find(c) != std::string_view::npos) end_word();
  });
  end_word();
  return Value::string(out.take());
}

std::string indentation(const Value& width) {
  return width.is_string() ? to_text(width) : pad("", width.as_integer(), '<');
}

Value indent(const Value& self, const Call& call) {
  const std::string margin = indentation(call.get(0, Value::integer(4)));
  const Value lines = call_string_method("splitlines", arithmetic("+", self, Value::string("\n")));
  Buffer out;
  for (const Value& line : lines.items()) {
    const bool first = &line == lines.items().data();
    if (!first) out += "\n";
    if (first ? call.flag(1) : line.truthy() || call.flag(2)) out += margin;
    out += line.text();
  }
  return Value::string(out.take(), self.kind());
}

Value shorten(const Value& self, const Call& call) {
  const int64_t length = call.integer(0, 255);
  const Value end = call.get(2, Value::string("..."));
  const int64_t leeway = call.integer(3, 5);
  if (std::cmp_less(length, end.length()) || leeway < 0) refuse("truncate() got too short a length or leeway");
  if (static_cast<int64_t>(self.length()) - leeway <= length) return self;
  const Value none = Value::none();
  Value kept = get_slice(self, none, Value::count(static_cast<size_t>(length) - end.length()), none);
  if (!call.flag(1)) kept = Value::string(kept.text().substr(0, kept.text().rfind(' ')), kept.kind());
  return arithmetic("+", kept, end);
}

Value format(const Value& self, const Call& call) {
  const auto& [positional, keywords] = call.raw();
  if (!positional.empty() && !keywords.empty()) refuse("format() takes either named or unnamed arguments");
  const Value values = keywords.empty() ? Value::sequence(positional, Kind::tuple) : Value::dict(keywords);
  return Value::string(format_with_percent(to_string_value(self), values));
}

Value tojson(const Value& self, const Call& call) {
  JsonStyle style{.ensure_ascii = call.flag(0), .sort_keys = call.flag(3)};
  if (call.has(1)) {
    style.indent = indentation(call[1]);
    style.item_separator.pop_back();  // no space before a line break
  }
  if (call.has(2)) {
    const Value separators = iterate(call[2]);
    if (separators.length() != 2) call[2].refuse_as_not("two separators");
    style.item_separator = to_text(separators.items()[0]);
    style.key_separator = to_text(separators.items()[1]);
  }
  return Value::string(to_json(self, style));
}

std::optional<double> float_of(const Value& value) {
  if (value.is_string()) return parse_float(value.text());
  return value.is_number() || value.is(Kind::undefined) ? std::optional(value.as_float()) : std::nullopt;
}

Value to_float(const Value& self, const Call& call) {
  const std::optional<double> number = float_of(self);
  return number ? Value::floating(*number) : call.get(0, Value::floating(0));
}

Value to_integer(const Value& self, const Call& call) {
  if (self.is_integer()) return Value::integer(self.as_integer());
  if (self.is_string()) {
    if (const auto number = parse_integer(self.text(), call.integer(1, 10))) return Value::integer(*number);
  }
  const std::optional<double> number = float_of(self);
  return number && std::isfinite(*number) ? Value::integer(truncate(*number)) : call.get(0, Value::integer(0));
}

Value absolute(const Value& self, const Call& /*call*/) {
  if (!self.is_integer()) return Value::floating(std::abs(self.as_float()));
  return self.as_integer() < 0 ? negate(self) : Value::integer(self.as_integer());
}

Value round_number(const Value& self, const Call& call) {
  constexpr int64_t kMostDigits = 300;
  const int64_t digits = call.integer(0, 0);
  if (digits < 0 || digits > kMostDigits) refuse_unsupported(fmt::format("rounding to {} digits", digits));
  const std::string_view method = call.has(1) ? call[1].text() : "common";
  if (method == "common") {
    if (self.is_integer()) return Value::integer(self.as_integer());
    // Printing rounds the exact binary value, as Python does.
    return Value::floating(parse_float(fmt::format("{:.{}f}", self.as_float(), digits)).value_or(self.as_float()));
  }
  if (method != "ceil" && method != "floor") refuse("round() takes common, ceil or floor, not {}", quote(method));
  const double scale = std::pow(10.0, static_cast<double>(digits));
  const double scaled = self.as_float() * scale;
  return Value::floating(static_cast<double>(truncate(method == "ceil" ? std::ceil(scaled) : std::floor(scaled))) /
                         scale);
}

constexpr auto kFilters = std::to_array<Builtin>({
    {"tojson", "ensure_ascii? indent? separators? sort_keys?", tojson},
    {"default", "default_value? boolean?", default_to},
    {"d", "default_value? boolean?", default_to},
    {"string", "", [](const Value& self, const Call&) { return to_string_value(self); }},
    {"safe", "", [](const Value& self, const Call&) { return Value::string(to_text(self), Kind::markup); }},
    {"escape", "", [](const Value& self, const Call&) { return escape(self); }},
    {"e", "", [](const Value& self, const Call&) { return escape(self); }},
    {"trim", "chars?",
     [](const Value& self, const Call& call) {
       return call_string_method("strip", self, {call.get(0, Value::none())});
     }},
    {"lower", "", [](const Value& self, const Call&) { return call_string_method("lower", self); }},
    {"upper", "", [](const Value& self, const Call&) { return call_string_method("upper", self); }},
    {"capitalize", "", [](const Value& self, const Call&) { return call_string_method("capitalize", self); }},
    {"center", "width?",
     [](const Value& self, const Call& call) {
       return call_string_method("center", self, {call.get(0, Value::integer(80))});
     }},
    {"title", "", title},
    {"replace", "old new count?", replace},
    {"indent", "width? first? blank?", indent},
    {"truncate", "length? killwords? end? leeway?", shorten},
    {"format", "*", format},
    {"int", "default? base?", to_integer},
    {"float", "default?", to_float},
    {"abs", "", absolute},
    {"round", "precision? method?", round_number},
});

}  // namespace

std::span<const Builtin> scalar_filters() { return kFilters; }

Value escape(const Value& value) {
  return value.is(Kind::markup) ? value : Value::string(escape_html(to_text(value)), Kind::markup);
}

}  // namespace impasto::jinja
