#include <algorithm>

#include "text/jinja/builtins.hpp"
#include "text/jinja/format.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/strings.hpp"

namespace impasto::jinja {
namespace {

constexpr size_t kAbsent = std::string_view::npos;

enum class From : uint8_t { start, end, both };

/// A string made from a safe one is safe too.
Value like(const Value& self, std::string_view text) { return Value::string(text, self.kind()); }

/// Searching from the end is searching reversed text from its start.
std::string reversed(std::string_view text) {
  spend_on_bytes(text.size());
  std::string out(text.size(), '\0');
  size_t end = out.size();
  for_each_character(text, [&](char32_t, std::string_view bytes) {
    end -= bytes.size();
    bytes.copy(&out[end], bytes.size());
  });
  return out;
}

size_t find_from(From from, std::string_view text, std::string_view part) {
  if (from == From::start) return find_text(text, part);
  const size_t at = find_text(reversed(text), reversed(part));
  return at == kAbsent ? kAbsent : text.size() - at - part.size();
}

template <Case style>
Value with_case(const Value& self, const Call& /*call*/) {
  return like(self, change_case(self.text(), style));
}

template <From from>
Value strip(const Value& self, const Call& call) {
  const auto unwanted = [&](std::string_view character) {
    spend(1);
    return call.has(0) ? find_text(call[0].text(), character) != kAbsent : is_space(decode_utf8(character).code_point);
  };
  if (call.has(0) && !call[0].is_string()) call[0].refuse_as_not("a string");
  std::string_view text = self.text();
  while (from != From::end && !text.empty() && unwanted(text.substr(0, decode_utf8(text).size))) {
    text.remove_prefix(decode_utf8(text).size);
  }
  while (from != From::start && !text.empty() && unwanted(last_character(text))) {
    text.remove_suffix(last_character(text).size());
  }
  return like(self, text);
}

size_t find_space(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    const Utf8Char next = decode_utf8(text.substr(at));
    if (is_space(next.code_point)) break;
    at += next.size;
  }
  spend(at / 2);
  return at;
}

Items split_at_spaces(std::string_view text, int64_t most, Kind kind) {
  Items parts;
  for (text = trim_start(text); !text.empty(); text = trim_start(text)) {
    const size_t end = std::cmp_equal(parts.size(), most) ? text.size() : find_space(text);
    parts.push_back(Value::string(text.substr(0, end), kind));
    text.remove_prefix(end);
  }
  return parts;
}

Items split_at(std::string_view text, std::string_view separator, int64_t most, Kind kind) {
  if (separator.empty()) refuse("cannot split at an empty separator");
  Items parts;
  while (true) {
    const size_t end = std::cmp_equal(parts.size(), most) ? kAbsent : find_text(text, separator);
    parts.push_back(Value::string(text.substr(0, end), kind));
    if (end == kAbsent) return parts;
    text.remove_prefix(end + separator.size());
  }
}

Value split(const Value& self, const Call& call) {
  const int64_t most = call.integer(1, -1);
  return Value::sequence(call.has(0) ? split_at(self.text(), call[0].text(), most, self.kind())
                                     : split_at_spaces(self.text(), most, self.kind()));
}

Value rsplit(const Value& self, const Call& call) {
  const std::string text = reversed(self.text());
  const int64_t most = call.integer(1, -1);
  Items parts = call.has(0) ? split_at(text, reversed(call[0].text()), most, self.kind())
                            : split_at_spaces(text, most, self.kind());
  std::ranges::reverse(parts);
  for (Value& part : parts) part = like(self, reversed(part.text()));
  return Value::sequence(std::move(parts));
}

Value splitlines(const Value& self, const Call& call) {
  constexpr std::u32string_view kBreaks = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  const std::string_view text = self.text();
  Items lines;
  size_t start = 0;
  size_t at = 0;
  for_each_character(text, [&](char32_t c, std::string_view bytes) {
    if (at >= start && kBreaks.find(c) != kAbsent) {
      const size_t next = at + (text.substr(at, 2) == "\r\n" ? 2 : bytes.size());
      lines.push_back(like(self, text.substr(start, (call.flag(0) ? next : at) - start)));
      start = next;
    }
    at += bytes.size();
  });
  if (start < text.size()) lines.push_back(like(self, text.substr(start)));
  return Value::sequence(std::move(lines));
}

template <From from>
Value partition(const Value& self, const Call& call) {
  const std::string_view text = self.text();
  if (call[0].text().empty()) refuse("cannot partition at an empty separator");
  size_t at = find_from(from, text, call[0].text());
  const size_t size = at == kAbsent ? 0 : call[0].text().size();
  if (at == kAbsent) at = from == From::start ? text.size() : 0;
  return Value::sequence(
      {like(self, text.substr(0, at)), like(self, text.substr(at, size)), like(self, text.substr(at + size))},
      Kind::tuple);
}

/// The part of a string that a method's optional `start` and `end` select.
struct Window {
  int64_t start;
  std::string_view text;
};

std::optional<Window> window_of(const Value& self, const Call& call) {
  if (!call.has(1) && !call.has(2)) return Window{0, self.text()};
  const auto length = static_cast<int64_t>(self.length());
  const auto resolve = [&](int64_t index) { return index < 0 ? std::max<int64_t>(index + length, 0) : index; };
  const int64_t start = resolve(call.integer(1, 0));
  const int64_t end = std::min(resolve(call.integer(2, length)), length);
  if (start > end) return std::nullopt;
  const std::string_view head = self.text().substr(0, character_offset(self.text(), static_cast<size_t>(end)));
  return Window{start, head.substr(character_offset(head, static_cast<size_t>(start)))};
}

template <From from>
Value has_affix(const Value& self, const Call& call) {
  const std::optional<Window> window = window_of(self, call);
  const auto matches = [&](const Value& affix) {
    spend_on_bytes(affix.text().size());
    return window &&
           (from == From::start ? window->text.starts_with(affix.text()) : window->text.ends_with(affix.text()));
  };
  return Value::boolean(call[0].is(Kind::tuple) ? std::ranges::any_of(call[0].items(), matches) : matches(call[0]));
}

template <From from>
Value remove_affix(const Value& self, const Call& call) {
  std::string_view text = self.text();
  const std::string_view affix = call[0].text();
  if (from == From::start && text.starts_with(affix)) text.remove_prefix(affix.size());
  if (from == From::end && text.ends_with(affix)) text.remove_suffix(affix.size());
  return like(self, text);
}

template <From from>
Value find(const Value& self, const Call& call) {
  const std::string_view part = call[0].text();
  const std::optional<Window> window = window_of(self, call);
  const size_t at = window ? find_from(from, window->text, part) : kAbsent;
  if (!window || at == kAbsent) return Value::integer(-1);
  return Value::integer(window->start + static_cast<int64_t>(count_characters(window->text.substr(0, at))));
}

template <From from>
Value index(const Value& self, const Call& call) {
  Value at = find<from>(self, call);
  if (at.as_integer() < 0) refuse("index() did not find {}", quote(call[0].text()));
  return at;
}

Value count(const Value& self, const Call& call) {
  const std::string_view part = call[0].text();
  const std::optional<Window> window = window_of(self, call);
  if (!window) return Value::integer(0);
  spend_on_bytes(window->text.size());
  if (part.empty()) return Value::count(count_characters(window->text) + 1);
  return Value::count((window->text.size() - replace_text(window->text, part, "").size()) / part.size());
}

/// What goes into a safe string is escaped first.
Value fit_for(const Value& self, const Value& string) {
  if (self.is(Kind::markup)) return escape(string);
  if (!string.is_string()) string.refuse_as_not("a string");
  return string;
}

Value replace(const Value& self, const Call& call) {
  return like(self, replace_text(self.text(), call[0].text(), fit_for(self, call[1]).text(), call.integer(2, -1)));
}

Value join_strings(const Value& self, const Call& call) {
  Items parts = iterate(call[0]).items();
  for (Value& part : parts) part = fit_for(self, part);
  return like(self, join(self.text(), parts));
}

template <char align>
Value justify(const Value& self, const Call& call) {
  if (call.has(1) && call[1].length() != 1) call[1].refuse_as_not("one character");
  const std::string_view fill = call.has(1) ? call[1].text() : " ";
  const int64_t width = call[0].as_integer();
  // center() puts an odd space on the left when the width is odd.
  const bool leans_right =
      align == '^' && width % 2 == 1 && std::cmp_greater(width, self.length()) && self.length() % 2 == 0;
  return like(self, pad(std::string(leans_right ? fill : "").append(self.text()), width, align, fill));
}

Value zfill(const Value& self, const Call& call) {
  const std::string_view text = self.text();
  const int sign = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  const int64_t width = std::max<int64_t>(call[0].as_integer(), 0) - sign;
  return like(self, std::string(text.substr(0, sign)) + pad(text.substr(sign), width, '>', "0"));
}

size_t count_where(const Value& self, bool (*test)(char32_t)) {
  size_t found = 0;
  for_each_character(self.text(), [&](char32_t c, std::string_view) { found += test(c) ? 1 : 0; });
  return found;
}

template <bool (*... tests)(char32_t)>
Value consists_of(const Value& self, const Call& /*call*/) {
  return Value::boolean(self.truthy() && (count_where(self, tests) + ...) == self.length());
}

template <bool (*wanted)(char32_t), bool (*unwanted)(char32_t)>
Value has_only_case(const Value& self, const Call& /*call*/) {
  return Value::boolean(count_where(self, wanted) != 0 && count_where(self, unwanted) == 0);
}

constexpr auto kMethods = std::to_array<Builtin>({
    {"strip", "chars?", strip<From::both>},
    {"lstrip", "chars?", strip<From::start>},
    {"rstrip", "chars?", strip<From::end>},
    {"split", "sep? maxsplit?", split},
    {"rsplit", "sep? maxsplit?", rsplit},
    {"splitlines", "keepends?", splitlines},
    {"partition", "sep", partition<From::start>},
    {"rpartition", "sep", partition<From::end>},
    {"startswith", "prefix start? end?", has_affix<From::start>},
    {"endswith", "suffix start? end?", has_affix<From::end>},
    {"removeprefix", "prefix", remove_affix<From::start>},
    {"removesuffix", "suffix", remove_affix<From::end>},
    {"find", "sub start? end?", find<From::start>},
    {"rfind", "sub start? end?", find<From::end>},
    {"index", "sub start? end?", index<From::start>},
    {"rindex", "sub start? end?", index<From::end>},
    {"count", "sub start? end?", count},
    {"replace", "old new count?", replace},
    {"join", "iterable", join_strings},
    {"format", "*",
     [](const Value& self, const Call& call) { return like(self, format_with_braces(self, call.raw())); }},
    {"lower", "", with_case<Case::lower>},
    {"upper", "", with_case<Case::upper>},
    {"capitalize", "", with_case<Case::capitalized>},
    {"title", "", with_case<Case::title>},
    {"ljust", "width fillchar?", justify<'<'>},
    {"rjust", "width fillchar?", justify<'>'>},
    {"center", "width fillchar?", justify<'^'>},
    {"zfill", "width", zfill},
    {"isspace", "", consists_of<is_space>},
    {"isalpha", "", consists_of<is_letter>},
    {"isdigit", "", consists_of<is_digit>},
    {"isdecimal", "", consists_of<is_digit>},
    {"isalnum", "", consists_of<is_letter, is_digit>},
    {"islower", "", has_only_case<is_lower, is_upper>},
    {"isupper", "", has_only_case<is_upper, is_lower>},
});

}  // namespace

std::span<const Builtin> string_methods() { return kMethods; }

}  // namespace impasto::jinja
