#include "engine/json_values.hpp"

#include <cmath>
#include <cstdlib>
#include <limits>

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/utf8.hpp"

namespace impasto {
namespace {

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

void read_value(const Json& json, double& value) {
  if (!json.is_number()) throw Mismatch{"a number"};
  value = json.get<double>();
}

void read_value(const Json& json, std::string& value) {
  if (!json.is_string()) throw Mismatch{"a string"};
  value = json.get<std::string>();
}

void refuse_value(std::string_view name, const Mismatch& mismatch, const Json& json) {
  fail(ErrorKind::invalid_argument, "{} must be {}, not {}", name, mismatch.expected,
       quote(json.is_string() ? json.get<std::string>() : json.dump()));
}

Json words_to_json(std::string_view name, std::span<const std::string> words, bool takes_text) {
  Json values = Json::array();
  for (const std::string& word : words) {
    require_utf8(word, name);
    values.push_back(takes_text ? Json(word) : literal(word));
  }
  if (words.empty()) values.push_back(true);
  return values.size() == 1 ? values.front() : values;
}

}  // namespace impasto
