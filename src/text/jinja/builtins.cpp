#include "text/jinja/builtins.hpp"

#include <algorithm>
#include <ctime>

#include "core/utf8.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"

namespace impasto::jinja {
namespace {

Value range(const Value& /*self*/, const Call& call) {
  const int64_t start = call.has(1) ? call[0].as_integer() : 0;
  const int64_t stop = call[call.has(1) ? 1 : 0].as_integer();
  const int64_t step = call.integer(2, 1);
  if (step == 0) refuse("a range's step is zero");
  Items items;
  for (int64_t i = start; step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMostRangeItems) refuse("a range is longer than the limit of {} items", kMostRangeItems);
    items.push_back(Value::integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::sequence(std::move(items), Kind::range);
}

Value raise_exception(const Value& /*self*/, const Call& call) {
  refuse("the template raises {}", quote(to_text(call[0])));
}

/// One directive of Python's strftime, for a time without a zone.
std::string format_directive(const std::string& directive, const std::tm& local, const std::timespec& now) {
  if (directive == "%z" || directive == "%Z") return {};
  if (directive == "%f") return fmt::format("{:06}", now.tv_nsec / 1000);
  std::array<char, 128> text{};
  spend(16);
  return {text.data(), std::strftime(text.data(), text.size(), directive.c_str(), &local)};
}

Value strftime_now(const Value& /*self*/, const Call& call) {
  std::timespec now{};
  std::tm local{};
  clock_gettime(CLOCK_REALTIME, &now);
  localtime_r(&now.tv_sec, &local);
  Buffer out;
  std::string_view rest = call[0].text();
  for (size_t at = rest.find('%'); at != std::string_view::npos; at = rest.find('%')) {
    const size_t letter = rest.find_first_not_of("-_0^#", at + 1);
    if (letter == std::string_view::npos) break;
    const size_t end = letter + decode_utf8(rest.substr(letter)).size;
    spend(end - at);
    out += rest.substr(0, at);
    out += format_directive(std::string(rest.substr(at, end - at)), local, now);
    rest.remove_prefix(end);
  }
  spend(rest.size() / 8);
  out += rest;
  return Value::string(out.take());
}

constexpr auto kGlobals = std::to_array<Builtin>({
    {"range", "start stop? step?", range},
    {"dict", "*", [](const Value&, const Call& call) { return Value::dict(entries_from(call.raw())); }},
    {"raise_exception", "message", raise_exception},
    {"strftime_now", "format", strftime_now},
});

Value list_index(const Value& self, const Call& call) {
  for (size_t i = 0; i < self.length(); ++i) {
    if (equal(self.items()[i], call[0])) return Value::count(i);
  }
  refuse("index() did not find its item");
}

Value list_count(const Value& self, const Call& call) {
  return Value::integer(std::ranges::count_if(self.items(), [&](const Value& item) { return equal(item, call[0]); }));
}

Value copy(const Value& self, const Call& /*call*/) { return self; }

constexpr auto kListMethods = std::to_array<Builtin>({
    {"index", "value", list_index},
    {"count", "value", list_count},
    {"copy", "", copy},
});

Value dict_get(const Value& self, const Call& call) {
  const Value* found = find_entry(self.entries(), call[0]);
  return found != nullptr ? *found : call.get(1, Value::none());
}

Value dict_values(const Value& self, const Call& /*call*/) {
  Items values;
  for (const auto& entry : self.entries()) values.push_back(entry.second);
  return Value::sequence(std::move(values), Kind::dict_values);
}

constexpr auto kDictMethods = std::to_array<Builtin>({
    {"get", "key default?", dict_get},
    {"keys", "",
     [](const Value& self, const Call&) { return Value::sequence(iterate(self).items(), Kind::dict_keys); }},
    {"values", "", dict_values},
    {"items", "", [](const Value& self, const Call&) { return Value::sequence(pairs_of(self), Kind::dict_items); }},
    {"copy", "", copy},
});

bool changes_dict(std::string_view method) {
  return method == "pop" || method == "popitem" || method == "update" || method == "setdefault" || method == "clear";
}

std::span<const Builtin> methods_of(const Value& value) {
  if (value.is_string()) return string_methods();
  if (value.is_indexed()) return kListMethods;
  if (value.is(Kind::dict)) return kDictMethods;
  return {};
}

Value bind_to(const Builtin& builtin, const Value& self) {
  return Value::function([&builtin, self](const Arguments& arguments) { return builtin(self, arguments); },
                         self.depth());
}

}  // namespace

Call::Call(std::string_view name, std::string_view parameters, const Arguments& arguments) : arguments_(arguments) {
  if (parameters == "*") return;
  size_t count = 0;
  size_t keywords_used = 0;
  for (std::string_view rest = parameters; !rest.empty(); ++count) {
    std::string_view parameter = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(rest.size(), parameter.size() + 1));
    const bool optional = parameter.ends_with('?');
    if (optional) parameter.remove_suffix(1);

    const auto keyword =
        std::ranges::find_if(arguments.keywords, [&](const auto& entry) { return entry.first.text() == parameter; });
    if (count < arguments.positional.size()) {
      bound_.at(count) = &arguments.positional[count];
    } else if (keyword != arguments.keywords.end()) {
      bound_.at(count) = &keyword->second;
      ++keywords_used;
    } else if (!optional) {
      refuse("{}() lacks its argument '{}'", name, parameter);
    }
  }
  if (arguments.positional.size() > count || keywords_used < arguments.keywords.size()) {
    refuse("{0}() got a surplus or unknown argument: it is {0}({1})", name, parameters);
  }
}

Value Builtin::operator()(const Value& self, const Arguments& arguments) const {
  const Descent descent;  // `map` can apply itself, with a copy of its arguments
  const HeldMemory held(arguments.bytes());
  return body(self, Call(name, parameters, arguments));
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found != table.end() ? &*found : nullptr;
}

const Builtin& require_filter(std::string_view name) {
  const Builtin* filter = find_builtin(scalar_filters(), name);
  if (filter == nullptr) filter = find_builtin(sequence_filters(), name);
  if (filter == nullptr) refuse_unsupported("the filter " + quote(name));
  return *filter;
}

const Builtin& require_test(std::string_view name) {
  const Builtin* test = find_builtin(tests(), name);
  if (test == nullptr) refuse_unsupported("the test " + quote(name));
  return *test;
}

Value call_string_method(std::string_view name, const Value& self, Items arguments) {
  return (*find_builtin(string_methods(), name))(to_string_value(self), {.positional = std::move(arguments)});
}

std::optional<Value> find_method(const Value& self, const Value& name) {
  if (self.is(Kind::dict) && changes_dict(name.text())) return Value::undefined(name);
  const Builtin* method = find_builtin(methods_of(self), name.text());
  return method != nullptr ? std::optional(bind_to(*method, self)) : std::nullopt;
}

std::optional<Value> find_global(std::string_view name) {
  const Builtin* global = find_builtin(kGlobals, name);
  return global != nullptr ? std::optional(bind_to(*global, {})) : std::nullopt;
}

Entries entries_from(const Arguments& arguments) {
  if (arguments.positional.size() > 1) refuse("dict() and namespace() take at most one argument without a name");
  Entries entries;
  for (const Value& source : arguments.positional) {
    if (source.is(Kind::undefined)) source.refuse_as_not("a dict");
    const Value pairs = source.is(Kind::dict) ? Value::sequence(pairs_of(source)) : iterate(source);
    for (const Value& item : pairs.items()) {
      const Value pair = iterate(item);
      if (pair.length() != 2) item.refuse_as_not("a key and a value");
      set_entry(entries, pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [key, value] : arguments.keywords) set_entry(entries, key, value);
  return entries;
}

Items pairs_of(const Value& dict) {
  Items pairs;
  for (const auto& [key, value] : dict.entries()) pairs.push_back(Value::sequence({key, value}, Kind::tuple));
  return pairs;
}

std::string join(std::string_view separator, const Items& items) {
  spend(items.size());
  Buffer out;
  for (const Value& item : items) {
    if (&item != items.data()) out += separator;
    print(out, item);
  }
  return out.take();
}

}  // namespace impasto::jinja
