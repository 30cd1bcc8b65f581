// Reads a request from JSON and from command-line words.

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/utf8.hpp"
#include "engine/json_values.hpp"
#include "music/request_table.hpp"

namespace impasto::music {
namespace {

template <typename Value>
void read_into(const Json& json, Value& value) {
  read_value(json, value);
}

template <typename Value>
void read_into(const Json& json, std::optional<Value>& value) {
  read_value(json, value.emplace());
}

void read_into(const Json& json, std::vector<uint64_t>& values) {
  values.clear();
  for (const Json& item : json.is_array() ? json : Json::array({json})) read_value(item, values.emplace_back());
}

const RequestRow& find_row(std::string_view name) {
  for (const RequestRow& row : request_table()) {
    if (row.name == name || std::ranges::count(row.aliases, name) > 0) return row;
  }
  fail(ErrorKind::invalid_argument, "the planner has no field {}; `impasto music MODE --help` lists them", quote(name));
}

void assign(Request& request, const RequestRow& row, const Json& json) {
  try {
    std::visit(
        [&](auto member) {
          auto value = request.*member;
          read_into(json, value);
          request.*member = std::move(value);
        },
        row.member);
  } catch (const Mismatch& mismatch) {
    refuse_value(row.name, mismatch, json);
  }
}

}  // namespace

void set_field(Request& request, std::string_view name, std::span<const std::string> words) {
  const RequestRow& row = find_row(name);
  assign(request, row, words_to_json(row.name, words, row.holds<std::string>()));
}

void set_fields(Request& request, std::string_view json_object) {
  const Json object = parse_json(json_object, "the request", ErrorKind::invalid_argument);
  if (!object.is_object()) {
    fail(ErrorKind::invalid_argument, R"(a request must be a JSON object such as {{"caption": "A waltz"}}, not {})",
         quote(json_object));
  }
  for (const auto& item : object.items()) {
    const RequestRow& row = find_row(item.key());
    const bool is_bare_meter = row.name == "timesignature" && item.value().is_number_integer();
    if (!item.value().is_null()) assign(request, row, is_bare_meter ? Json(item.value().dump()) : item.value());
  }
}

}  // namespace impasto::music
