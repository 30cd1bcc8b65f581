// Reads options from JSON and from command-line words.

#include <algorithm>
#include <charconv>

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json.hpp"
#include "engine/json_values.hpp"
#include "engine/option_table.hpp"

namespace impasto {
namespace {

using impasto::read_value;

template <typename Value>
void read_value(const Json& json, std::optional<Value>& value) {
  read_value(json, value.emplace());
}

template <typename Value>
void read_value(const Json& json, std::vector<Value>& values) {
  values.clear();
  if (!json.is_array()) return read_value(json, values.emplace_back());
  if (json.size() == 1 && json.front().is_array()) return read_value(json.front(), values);  // a batch of one
  for (const Json& item : json) read_value(item, values.emplace_back());
}

void read_value(const Json& json, std::map<Token, float>& biases) {
  constexpr const char* kExpected = R"(a JSON object from token ids to numbers, such as {"42": -5})";
  if (!json.is_object()) throw Mismatch{kExpected};
  biases.clear();
  for (const auto& item : json.items()) {
    const std::string& key = item.key();
    Token token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc{} || end != key.data() + key.size() || !item.value().is_number()) throw Mismatch{kExpected};
    read_value(item.value(), biases[token]);
  }
}

const OptionRow& find_option(std::string_view name) {
  for (const OptionRow& row : option_table()) {
    if (row.name == name || std::ranges::count(row.aliases, name) > 0) return row;
  }
  fail(ErrorKind::invalid_argument, "there is no option {}; `impasto generate --help` lists them", quote(name));
}

void assign(GenerationOptions& options, const OptionRow& row, const Json& json) {
  try {
    std::visit(
        [&](auto member) {
          auto value = GenerationOptions{}.*member;
          if (!json.is_null()) read_value(json, value);
          options.*member = std::move(value);
        },
        row.member);
  } catch (const Mismatch& mismatch) {
    refuse_value(row.name, mismatch, json);
  }
}

}  // namespace

void set_option(GenerationOptions& options, std::string_view name, std::span<const std::string> words) {
  const OptionRow& row = find_option(name);
  assign(options, row, words_to_json(row.name, words, row.takes_text()));
}

void set_options(GenerationOptions& options, std::string_view json_object) {
  const Json object = parse_json(json_object, "the object of options", ErrorKind::invalid_argument);
  if (!object.is_object()) {
    fail(ErrorKind::invalid_argument, R"(options must be a JSON object such as {{"top_k": 40}}, not {})",
         quote(json_object));
  }
  for (const auto& item : object.items()) {
    const bool is_inline_schema =
        item.key() == "json_schema" && (item.value().is_object() || item.value().is_boolean());
    assign(options, find_option(item.key()), is_inline_schema ? Json(item.value().dump()) : item.value());
  }
}

}  // namespace impasto
