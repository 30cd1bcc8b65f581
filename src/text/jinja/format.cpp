#include "text/jinja/format.hpp"

#include <charconv>

#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace impasto::jinja {
namespace {

struct Spec {
  char fill = ' ';
  char align = 0;
  bool plus = false;
  bool zeros = false;
  int width = 0;
  std::optional<int> precision;
  char type = 0;
};

bool skip(std::string_view& text, char c) {
  if (!text.starts_with(c)) return false;
  text.remove_prefix(1);
  return true;
}

std::optional<int> take_number(std::string_view& text) {
  uint16_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(static_cast<size_t>(end - text.data()));
  return number;
}

std::string_view take_until(std::string_view& text, char end) {
  const size_t at = text.find(end);
  if (at == std::string_view::npos) refuse("a format lacks a closing '{}'", end);
  const std::string_view taken = text.substr(0, at);
  text.remove_prefix(at + 1);
  return taken;
}

void take_width_and_type(std::string_view& text, Spec& spec) {
  spec.plus = skip(text, '+');
  spec.zeros = skip(text, '0');
  spec.width = take_number(text).value_or(0);
  if (skip(text, '.')) spec.precision = take_number(text).value_or(0);
  if (text.empty()) return;
  spec.type = text[0];
  text.remove_prefix(1);
}

std::string digits_of(const Value& value, const Spec& spec) {
  const int precision = spec.precision.value_or(6);
  spend(static_cast<size_t>(precision));
  if (spec.type == 'e') return fmt::format("{:.{}e}", value.as_float(), precision);
  if (spec.type == 'f') return fmt::format("{:.{}f}", value.as_float(), precision);
  if (spec.type == 'g') return fmt::format("{:.{}g}", value.as_float(), precision);
  if (spec.precision) refuse_unsupported("a precision without one of the types s, e, f and g");
  if (spec.type == 'd') return std::to_string(value.as_integer());
  if (spec.type == 'x') return fmt::format("{:x}", value.as_integer());
  if (spec.type != 0) refuse_unsupported("the format type " + quote({&spec.type, 1}));
  return value.is_integer() ? std::to_string(value.as_integer()) : to_text(value);
}

std::string format_value(const Value& value, const Spec& spec) {
  const std::string_view fill(&spec.fill, 1);
  if (spec.type == 's' || (spec.type == 0 && !value.is_number())) {
    std::string_view text = value.text();
    if (spec.precision) text = text.substr(0, character_offset(text, static_cast<size_t>(*spec.precision)));
    return pad(text, spec.width, spec.align == 0 ? '<' : spec.align, fill);
  }
  std::string text = digits_of(value, spec);
  if (spec.plus && !text.starts_with('-')) text = "+" + text;
  if (!spec.zeros || spec.align == '<') return pad(text, spec.width, spec.align == 0 ? '>' : spec.align, fill);
  const int sign = text.starts_with('-') || spec.plus ? 1 : 0;
  return text.substr(0, sign) + pad(text.substr(sign), spec.width - sign, '>', "0");
}

std::string percent_field(std::string_view& rest, const Value& value) {
  Spec spec{.align = skip(rest, '-') ? '<' : '>'};
  take_width_and_type(rest, spec);
  if (spec.type == 0) refuse("a format ends after its '%'");
  if (spec.type == 's' || spec.type == 'r') {
    const Value text = Value::string(std::exchange(spec.type, 's') == 'r' ? to_repr(value) : to_text(value));
    return format_value(text, spec);
  }
  if (spec.type == 'i') spec.type = 'd';
  const bool truncates = spec.type == 'd' && value.is(Kind::floating);
  return format_value(truncates ? Value::integer(truncate(value.as_float())) : value, spec);
}

Spec parse_brace_spec(std::string_view text) {
  const auto aligns_at = [&](size_t i) {
    return i < text.size() && (text[i] == '<' || text[i] == '>' || text[i] == '^');
  };
  const std::string_view whole = text;
  Spec spec;
  if (aligns_at(1)) {
    spec.fill = text[0];
    text.remove_prefix(1);
  }
  if (aligns_at(0)) {
    spec.align = text[0];
    text.remove_prefix(1);
  }
  take_width_and_type(text, spec);
  if (!text.empty() || (spec.zeros && spec.align != 0)) refuse_unsupported("the format " + quote(whole));
  return spec;
}

const Value& positional_at(const Items& values, size_t index) {
  if (index >= values.size()) refuse("a format has more fields than values");
  return values[index];
}

const Value& named(const Entries& values, std::string_view name) {
  const Value* value = find_entry(values, Value::string(name));
  if (value == nullptr) refuse("a format has no value for its field {}", quote(name));
  return *value;
}

std::string brace_field(std::string_view field, const Arguments& arguments, size_t& next) {
  const std::optional<int> index = take_number(field);
  const std::string_view name = field.substr(0, field.find_first_of("!:"));
  field.remove_prefix(name.size());
  Value value = name.empty() ? positional_at(arguments.positional, index ? static_cast<size_t>(*index) : next++)
                             : named(arguments.keywords, name);
  if (field.starts_with("!r") || field.starts_with("!s")) {
    value = Value::string(field[1] == 'r' ? to_repr(value) : to_text(value));
    field.remove_prefix(2);
  }
  skip(field, ':');
  return field.empty() ? to_text(value) : format_value(value, parse_brace_spec(field));
}

/// Copies the text before the next of `marks`, and says whether there was one.
bool copy_until(Buffer& out, std::string_view& rest, std::string_view marks) {
  const std::string_view literal = rest.substr(0, rest.find_first_of(marks));
  spend(literal.size() / 8);
  out += literal;
  rest.remove_prefix(literal.size());
  return !rest.empty();
}

std::string_view plain_pattern(const Value& pattern) {
  if (pattern.is(Kind::markup)) refuse_unsupported("a safe string as a format");
  return pattern.text();
}

}  // namespace

std::string format_with_percent(const Value& pattern, const Value& values) {
  const Value tuple = values.is(Kind::tuple) ? values : Value::sequence({values});
  std::string_view rest = plain_pattern(pattern);
  Buffer out;
  size_t next = 0;
  while (copy_until(out, rest, "%")) {
    rest.remove_prefix(1);
    if (skip(rest, '%')) {
      out += "%";
    } else {
      const Value& value =
          skip(rest, '(') ? named(values.entries(), take_until(rest, ')')) : positional_at(tuple.items(), next++);
      out += percent_field(rest, value);
    }
  }
  // Python lets anything subscriptable go unused, taking it for the source of named fields.
  const bool may_go_unused =
      values.is(Kind::dict) || values.is(Kind::list) || values.is(Kind::range) || values.is(Kind::undefined);
  if (next < tuple.length() && !may_go_unused) refuse("a format has fewer fields than values");
  return out.take();
}

std::string format_with_braces(const Value& pattern, const Arguments& arguments) {
  std::string_view rest = plain_pattern(pattern);
  Buffer out;
  size_t next = 0;
  while (copy_until(out, rest, "{}")) {
    if (rest.starts_with("{{") || rest.starts_with("}}")) {
      out += rest.substr(0, 1);
      rest.remove_prefix(2);
    } else if (skip(rest, '{')) {
      out += brace_field(take_until(rest, '}'), arguments, next);
    } else {
      refuse("a format has a '}}' without its '{{'");
    }
  }
  return out.take();
}

}  // namespace impasto::jinja
