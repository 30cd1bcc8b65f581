// Reads options from JSON and from command-line words.

#include <algorithm>
#include <charconv>

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json.hpp"
#include "core/utf8.hpp"
#include "engine/option_table.hpp"

namespace impasto {
namespace {

/// Thrown by the readers below with what they expected.
struct Mismatch {
  const char* expected;
};

void read_value(const Json& json, bool& value) {
  if (!json.is_boolean()) throw Mismatch{"true or false"};
  value = json.get<bool>();
}

void read_value(const Json& json, int& value) {
  const double number = json.is_number() ? json.get<double>() : 0.5;
  if (number != std::floor(number) || std::abs(number) > std::numeric_limits<int>::max()) {
    throw Mismatch{"a whole number below 2^31"};
  }
  value = static_cast<int>(number);
}

void read_value(const Json& json, uint64_t& value) {
  if (!json.is_number_integer()) throw Mismatch{"a whole number of at most 64 bits"};
  value = json.get<uint64_t>();
}

void read_value(const Json& json, float& value) {
  if (!json.is_number() || std::abs(json.get<double>()) > std::numeric_limits<float>::max()) throw Mismatch{"a number"};
  value = json.get<float>();
}

void read_value(const Json& json, std::string& value) {
  if (!json.is_string()) throw Mismatch{"a string"};
  value = json.get<std::string>();
}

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
    fail(ErrorKind::invalid_argument, "{} must be {}, not {}", row.name, mismatch.expected,
         quote(json.is_string() ? json.get<std::string>() : json.dump()));
  }
}

/// The JSON value that a word spells, also where people leave JSON's rules: ".5", "+1", "007". Else the word itself.
Json literal(const std::string& word) {
  require_shallow_json(word, "an option's value", ErrorKind::invalid_argument);
  if (Json json = Json::parse(word, nullptr, false); !json.is_discarded()) return json;
  char* end = nullptr;
  const double number = std::strtod(word.c_str(), &end);
  if (word.empty() || *end != '\0' || !std::isfinite(number)) return word;
  return number == std::floor(number) && std::abs(number) < 0x1p53 ? Json(static_cast<int64_t>(number)) : Json(number);
}

}  // namespace

void set_option(GenerationOptions& options, std::string_view name, std::span<const std::string> words) {
  const OptionRow& row = find_option(name);
  Json values = Json::array();
  for (const std::string& word : words) {
    require_utf8(word, row.name);
    values.push_back(row.takes_text() ? Json(word) : literal(word));
  }
  if (words.empty()) values.push_back(true);
  assign(options, row, values.size() == 1 ? values.front() : values);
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
