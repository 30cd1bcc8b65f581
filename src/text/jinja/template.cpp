#include "text/jinja/template.hpp"

#include <limits>

#include <nlohmann/json.hpp>

#include "core/utf8.hpp"
#include "text/jinja/interpreter.hpp"
#include "text/jinja/parser.hpp"

namespace impasto::jinja {
namespace {

Value string_from(const std::string& text) {
  require_utf8(text, "a string given to the template");
  if (text.size() > kMostTextBytes) refuse("a string is longer than the limit of {}", format_bytes(kMostTextBytes));
  return Value::string(text);
}

Value value_from(const Json& json) {
  const Descent descent;
  if (json.is_string()) return string_from(json.get_ref<const std::string&>());
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_float()) return Value::floating(json.get<double>());
  if (json.is_number_unsigned() && std::cmp_greater(json.get<uint64_t>(), std::numeric_limits<int64_t>::max())) {
    refuse("the integer {} does not fit 64 bits with a sign", json.get<uint64_t>());
  }
  if (json.is_number()) return Value::integer(json.get<int64_t>());
  if (json.is_array()) {
    Items items;
    for (const Json& item : json) items.push_back(value_from(item));
    return Value::sequence(std::move(items));
  }
  if (!json.is_object()) return Value::none();
  Entries entries;
  for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
    entries.emplace_back(string_from(key), value_from(item));
  }
  return Value::dict(std::move(entries));
}

}  // namespace

Template::Template(std::string_view source, std::string origin) : origin_(std::move(origin)) {
  constexpr std::string_view kRemedy = "correct or replace the template";
  if (source.size() > kMostSourceBytes) {
    fail(ErrorKind::bad_checkpoint, "{} is larger than the limit of {}; {}", origin_, format_bytes(kMostSourceBytes),
         kRemedy);
  }
  try {
    require_utf8(source, "the template");
  } catch (const Error& error) {
    fail(ErrorKind::bad_checkpoint, "{}: {}", origin_, error.what());
  }
  int line = 1;
  try {
    body_ = parse(source, line);
  } catch (const Error& error) {
    const ErrorKind kind = error.kind() == ErrorKind::invalid_argument ? ErrorKind::bad_checkpoint : error.kind();
    fail(kind, "{}, line {}: {}; {}", origin_, line, error.what(), kRemedy);
  }
}

std::string Template::render(const Json& variables) const {
  Budget budget;
  int line = 0;
  try {
    const Value values = value_from(variables);
    return interpret(body_, values.entries(), line);
  } catch (const Error& error) {
    if (line == 0) fail(error.kind(), "cannot render {}: {}", origin_, error.what());
    const bool input_may_help = error.kind() == ErrorKind::invalid_argument;
    fail(error.kind(), "{}, line {}: {}; change {}the template", origin_, line, error.what(),
         input_may_help ? "the conversation or " : "");
  }
}

}  // namespace impasto::jinja
