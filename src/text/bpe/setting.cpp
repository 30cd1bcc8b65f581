#include "text/bpe/setting.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/utf8.hpp"

namespace impasto::bpe {

Setting Setting::operator[](std::string_view key) const {
  static const Json kNull;
  if (!value_->is_object()) expected("an object");
  const auto member = value_->find(std::string(key));
  return {member == value_->end() ? kNull : *member,
          path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key)};
}

Setting Setting::named(std::string_view key) const {
  return {*(*this)[key].value_, fmt::format("{}[{}]", path_, quote(key))};
}

bool Setting::is_null() const { return value_->is_null(); }

std::vector<Setting> Setting::items() const {
  if (!value_->is_array()) expected("a list");
  std::vector<Setting> items;
  items.reserve(value_->size());
  for (const Json& item : *value_) items.emplace_back(item, fmt::format("{}[{}]", path_, items.size()));
  return items;
}

std::string Setting::text() const {
  if (!value_->is_string()) expected("a string");
  return value_->get<std::string>();
}

std::string Setting::text_or(std::string_view absent) const { return is_null() ? std::string(absent) : text(); }

std::string Setting::character() const {
  std::string value = text();
  if (value.empty() || decode_utf8(value).size != value.size()) expected("one character");
  return value;
}

bool Setting::flag_or(bool absent) const {
  if (is_null()) return absent;
  if (!value_->is_boolean()) expected("true or false");
  return value_->get<bool>();
}

double Setting::number_or(double absent) const {
  if (is_null()) return absent;
  if (!value_->is_number()) expected("a number");
  return value_->get<double>();
}

int Setting::count(int most) const {
  if (!value_->is_number_unsigned() || value_->get<uint64_t>() > static_cast<uint64_t>(most)) {
    expected(fmt::format("a whole number from 0 to {}", most));
  }
  return value_->get<int>();
}

std::vector<Setting> Setting::steps(std::string_view key) const {
  constexpr size_t kMostSteps = 64;
  if (is_null()) return {};
  if ((*this)["type"].text() != "Sequence") return {*this};
  std::vector<Setting> steps;
  for (const Setting& item : (*this)[key].items()) {
    for (Setting& step : item.steps(key)) steps.push_back(std::move(step));
    if (steps.size() > kMostSteps) fail(ErrorKind::unsupported, "{} has more than {} steps", path_, kMostSteps);
  }
  return steps;
}

void Setting::expected(std::string_view what) const {
  fail(ErrorKind::bad_checkpoint, "{}, but should be {}", description(), what);
}

void Setting::unsupported(std::string_view supported) const {
  fail(ErrorKind::unsupported, "{}, but Impasto supports only {}", description(), supported);
}

std::string Setting::description() const {
  const std::string_view name = path_.empty() ? std::string_view("the top level") : path_;
  if (is_null()) return fmt::format("{} is missing or null", name);
  if (value_->is_structured()) return fmt::format("{} is {}", name, value_->is_array() ? "a list" : "an object");
  return fmt::format("{} is {}", name, value_->is_string() ? quote(text()) : value_->dump());
}

}  // namespace impasto::bpe
