#include <algorithm>

#include "text/jinja/builtins.hpp"
#include "text/jinja/literals.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace impasto::jinja {
namespace {

/// Follows a path like "function.name" or "calls.0". None stands for the item itself.
Value follow(Value item, const Value& path, const Value& fallback = Value::none()) {
  if (path.is(Kind::none)) return item;
  const auto step = [&](const Value& key) {
    item = get_item(item, key);
    if (item.is(Kind::undefined) && !fallback.is(Kind::none)) item = fallback;
  };
  if (!path.is_string()) {
    step(path);
    return item;
  }
  for (size_t start = 0; start <= path.text().size();) {
    const std::string_view part = path.text().substr(start, path.text().find('.', start) - start);
    const bool numeric = part.find_first_not_of("0123456789") == std::string_view::npos;
    const std::optional<int64_t> index = numeric ? parse_integer(part, 10) : std::nullopt;
    step(index ? Value::integer(*index) : Value::string(part));
    start += part.size() + 1;
  }
  return item;
}

template <typename Transform>
Items transform(const Value& values, Transform function) {
  const Value all = iterate(values);
  spend(all.length());
  Items results;
  for (const Value& item : all.items()) results.push_back(function(item));
  return results;
}

Items attributes_of(const Value& values, const Value& path) {
  return transform(values, [&](const Value& item) { return follow(item, path); });
}

Value sort_key(const Value& item, const Value& path, bool case_sensitive) {
  Value key = follow(item, path);
  return key.is_string() && !case_sensitive ? Value::string(change_case(key.text(), Case::lower)) : key;
}

Items sort_keys(const Value& values, const Value& path, bool case_sensitive) {
  return transform(values, [&](const Value& item) { return sort_key(item, path, case_sensitive); });
}

Value sorted_by(const Value& all, const Items& keys, bool reverse) {
  Items sorted;
  for (const size_t i : sorted_order(keys, reverse)) sorted.push_back(all.items()[i]);
  return Value::sequence(std::move(sorted));
}

Value sort(const Value& self, const Call& call) {
  const Value attribute = call.get(2, Value::none());
  const Value paths = attribute.is_string() ? call_string_method("split", attribute, {Value::string(",")})
                                            : Value::sequence({attribute});
  const Value all = iterate(self);
  const auto keys_of = [&](const Value& item) {
    return Value::sequence(transform(paths, [&](const Value& path) { return sort_key(item, path, call.flag(1)); }));
  };
  return sorted_by(all, transform(all, keys_of), call.flag(0));
}

Value dictsort(const Value& self, const Call& call) {
  const std::string_view by = call.has(1) ? call[1].text() : "key";
  if (by != "key" && by != "value") refuse("dictsort() sorts by key or by value, not by {}", quote(by));
  const Value pairs = Value::sequence(pairs_of(self));
  return sorted_by(pairs, sort_keys(pairs, Value::integer(by == "key" ? 0 : 1), call.flag(0)), call.flag(2));
}

Value unique(const Value& self, const Call& call) {
  const Value all = iterate(self);
  Entries seen;
  Items kept;
  for (const Value& item : all.items()) {
    set_entry(seen, sort_key(item, call.get(1, Value::none()), call.flag(0)), {});
    if (seen.size() > kept.size()) kept.push_back(item);
  }
  return Generator::of(std::move(kept));
}

template <bool greatest>
Value extreme(const Value& self, const Call& call) {
  const Value all = iterate(self);
  const Items keys = sort_keys(all, call.get(1, Value::none()), call.flag(0));
  if (keys.empty()) return {};
  size_t best = 0;
  for (size_t i = 1; i < keys.size(); ++i) {
    if (compare(greatest ? ">" : "<", keys[i], keys[best])) best = i;
  }
  return all.items()[best];
}

Value sum(const Value& self, const Call& call) {
  Value total = call.get(1, Value::integer(0));
  if (total.is_string()) refuse("sum() does not add strings; use join");
  for (const Value& item : attributes_of(self, call.get(0, Value::none()))) total = arithmetic("+", total, item);
  return total;
}

Value join_items(const Value& self, const Call& call) {
  return Value::string(join(to_text(call.get(0, {})), attributes_of(self, call.get(1, Value::none()))));
}

Value first(const Value& self, const Call& /*call*/) {
  if (auto* generator = self.as<Generator>()) {
    const Value* item = generator->next();
    return item != nullptr ? *item : Value();
  }
  const Value all = iterate(self);
  return all.truthy() ? all.items().front() : Value();
}

Value last(const Value& self, const Call& /*call*/) {
  if (self.length() == 0) return {};
  return self.is_string() ? get_item(self, Value::integer(-1)) : iterate(self).items().back();
}

Value reverse(const Value& self, const Call& /*call*/) {
  if (self.is_string()) return get_slice(self, Value::none(), Value::none(), Value::integer(-1));
  Items items = iterate(self).items();
  std::ranges::reverse(items);
  return self.is(Kind::object) ? Value::sequence(std::move(items)) : Generator::of(std::move(items));
}

Value batch(const Value& self, const Call& call) {
  const int64_t size = call[0].as_integer();
  if (size <= 0 || std::cmp_greater(size, kMostItems)) refuse("batch() takes a size from 1 to {}", kMostItems);
  const Value all = iterate(self);
  Items batches;
  for (int64_t start = 0; std::cmp_less(start, all.length()); start += size) {
    const auto begin = all.items().begin() + start;
    Items items(begin, begin + std::min<int64_t>(size, all.items().end() - begin));
    if (call.has(1)) items.resize(static_cast<size_t>(size), call[1]);
    batches.push_back(Value::sequence(std::move(items)));
  }
  return Generator::of(std::move(batches));
}

Arguments after_first(const Arguments& arguments, ptrdiff_t count) {
  return {Items(arguments.positional.begin() + count, arguments.positional.end()), arguments.keywords};
}

Value map(const Value& self, const Call& call) {
  if (!self.truthy()) return Generator::of({});
  if (call.raw().positional.empty()) {
    const Call lookup("map", "attribute default?", call.raw());
    const Value fallback = lookup.get(1, Value::none());
    return Generator::of(transform(self, [&](const Value& item) { return follow(item, lookup[0], fallback); }));
  }
  const std::string_view filter = call.raw().positional[0].text();
  const Arguments rest = after_first(call.raw(), 1);
  return Generator::of(transform(self, [&](const Value& item) { return require_filter(filter)(item, rest); }));
}

template <bool keeps, bool by_attribute>
Value select(const Value& self, const Call& call) {
  if (!self.truthy()) return Generator::of({});
  const Items& given = call.raw().positional;
  if (by_attribute && given.empty()) refuse("selectattr() and rejectattr() need an attribute's name");
  constexpr size_t kTestAt = by_attribute ? 1 : 0;
  const bool has_test = given.size() > kTestAt;
  const Arguments rest = has_test ? after_first(call.raw(), kTestAt + 1) : Arguments();
  const Value all = iterate(self);
  spend(all.length());
  Items kept;
  for (const Value& item : all.items()) {
    const Value tested = by_attribute ? follow(item, given[0]) : item;
    if ((has_test ? require_test(given[kTestAt].text())(tested, rest) : tested).truthy() == keeps) kept.push_back(item);
  }
  return Generator::of(std::move(kept));
}

Value length(const Value& self, const Call& /*call*/) { return Value::count(self.length()); }

Value items(const Value& self, const Call& /*call*/) {
  return Generator::of(self.is(Kind::undefined) ? Items() : pairs_of(self));
}

constexpr auto kFilters = std::to_array<Builtin>({
    {"length", "", length},
    {"count", "", length},
    {"list", "", [](const Value& self, const Call&) { return Value::sequence(iterate(self).items()); }},
    {"items", "", items},
    {"join", "d? attribute?", join_items},
    {"first", "", first},
    {"last", "", last},
    {"reverse", "", reverse},
    {"batch", "linecount fill_with?", batch},
    {"sort", "reverse? case_sensitive? attribute?", sort},
    {"dictsort", "case_sensitive? by? reverse?", dictsort},
    {"unique", "case_sensitive? attribute?", unique},
    {"min", "case_sensitive? attribute?", extreme<false>},
    {"max", "case_sensitive? attribute?", extreme<true>},
    {"sum", "attribute? start?", sum},
    {"map", "*", map},
    {"select", "*", select<true, false>},
    {"reject", "*", select<false, false>},
    {"selectattr", "*", select<true, true>},
    {"rejectattr", "*", select<false, true>},
});

}  // namespace

std::span<const Builtin> sequence_filters() { return kFilters; }

}  // namespace impasto::jinja
