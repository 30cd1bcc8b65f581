#include "core/config.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include <nlohmann/json.hpp>

#include "core/error.hpp"

namespace impasto {
namespace {

bool is_integer_from(const Json& value, int least) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number >= least && number <= Config::kMostSize && number == std::floor(number);
}

std::shared_ptr<const Json> as_object(Json value, std::string_view file_name) {
  if (!value.is_object()) fail(ErrorKind::bad_checkpoint, "{} must hold a JSON object; fetch it again", file_name);
  return std::make_shared<const Json>(std::move(value));
}

}  // namespace

Config::Config() : Config(std::make_shared<const Json>(Json::object()), "") {}

Config::Config(std::shared_ptr<const Json> object, std::string place)
    : object_(std::move(object)), place_(std::move(place)) {}

Config Config::load(const std::filesystem::path& path) {
  const std::string name = quote(path.string());
  return {as_object(read_json(path), name), name + ": "};
}

Config Config::parse(std::string_view text, const std::string& file_name) {
  return {as_object(parse_json(text, file_name, ErrorKind::bad_checkpoint), file_name), file_name + ": "};
}

const Json* Config::find(std::string_view key) const {
  const auto found = object_->find(std::string(key));
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

bool Config::has(std::string_view key) const { return find(key) != nullptr; }

bool Config::has_null(std::string_view key) const { return !has(key) && object_->contains(std::string(key)); }

bool Config::has_object(std::string_view key) const { return has(key) && find(key)->is_object(); }

std::vector<std::string> Config::keys() const {
  std::vector<std::string> keys;
  for (const auto& item : object_->items()) keys.push_back(item.key());
  return keys;
}

Config Config::child(std::string_view key) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_object()) refuse(key, "it must be an object");
  return {value == nullptr ? Config().object_ : std::shared_ptr<const Json>(object_, value),
          fmt::format("{}{}.", place_, key)};
}

int Config::integer(std::string_view key, std::optional<int> fallback, int least) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !is_integer_from(*value, least)) {
    refuse(key, fmt::format("it must be a whole number from {} to {}", least, kMostSize));
  }
  return value->get<int>();
}

int Config::size(std::string_view key, std::optional<int> fallback) const { return integer(key, fallback, 1); }

int Config::count(std::string_view key, std::optional<int> fallback) const { return integer(key, fallback, 0); }

float Config::number(std::string_view key, std::optional<float> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !value->is_number() || !std::isfinite(value->get<float>())) {
    refuse(key, "it must be a finite number");
  }
  return value->get<float>();
}

float Config::positive(std::string_view key, std::optional<float> fallback) const {
  const float value = number(key, fallback);
  if (has(key) && value <= 0) refuse(key, "it must be above 0");
  return value;
}

bool Config::flag(std::string_view key, bool fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) refuse(key, "it must be true or false");
  return value->get<bool>();
}

std::string Config::text(std::string_view key, std::optional<std::string_view> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return std::string(*fallback);
  if (value == nullptr || !value->is_string()) refuse(key, "it must be a string");
  return value->get<std::string>();
}

std::vector<std::string> Config::texts(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array() || !std::ranges::all_of(*value, std::mem_fn(&Json::is_string))) {
    refuse(key, "it must be a list of strings");
  }
  return value->get<std::vector<std::string>>();
}

std::vector<int> Config::counts(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array()) return {count(key)};
  if (!std::ranges::all_of(*value, [](const Json& item) { return is_integer_from(item, 0); })) {
    refuse(key, fmt::format("it must hold whole numbers from 0 to {}", kMostSize));
  }
  return value->get<std::vector<int>>();
}

void Config::refuse(std::string_view key, std::string_view requirement, ErrorKind kind) const {
  const Json* value = find(key);
  std::string shown = "missing";
  if (value != nullptr) shown = quote(value->is_string() ? value->get<std::string>() : value->dump());
  fail(kind, "{}{} is {}, but {}", place_, key, shown, requirement);
}

}  // namespace impasto
