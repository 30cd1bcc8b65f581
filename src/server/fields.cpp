#include "server/fields.hpp"

#include <cmath>
#include <limits>

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "server/api_error.hpp"

namespace impasto::server {
namespace {

constexpr size_t kMostItems = 20'000;

/// The time to read an object that keeps its order grows with the square of its keys.
void require_few_keys(std::string_view text) {
  constexpr int64_t kMostKeys = 10'000;
  std::vector<int> open = {0};
  int64_t comparisons = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (in_string && c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if (c == '{') open.push_back(0);
    if (c == '}' && open.size() > 1) open.pop_back();
    if (c == ':') comparisons += open.back()++;
    if (comparisons > kMostKeys * kMostKeys / 2) {
      throw ApiError(
          400, fmt::format("the body has too many keys; the limit is {} in one object, and lower in many", kMostKeys));
    }
  }
}

bool is_whole(const Json& json, double least, double most) {
  const double number = json.is_number() ? json.get<double>() : 0.5;
  return number == std::floor(number) && number >= least && number <= most;
}

}  // namespace

Field Field::parse(std::string_view body) {
  require_few_keys(body);
  Field field(std::make_shared<const Json>(parse_json(body, "the body", ErrorKind::invalid_argument)), {});
  field.expect(field.value_->is_object(), "a JSON object");
  return field;
}

bool Field::is_text() const { return value_->is_string(); }

bool Field::is_list() const { return value_->is_array(); }

bool Field::is_false() const { return value_->is_boolean() && !value_->get<bool>(); }

std::string_view Field::view() const {
  expect(is_text(), "a string");
  return value_->get_ref<const std::string&>();
}

bool Field::boolean() const {
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

int Field::integer(int least, int most) const {
  expect(is_whole(*value_, least, most), fmt::format("a whole number from {} to {}", least, most));
  return value_->get<int>();
}

std::vector<Field> Field::items() const {
  expect(is_list(), "a list");
  if (value_->size() > kMostItems) refuse(fmt::format("has more than {} items", kMostItems));
  std::vector<Field> items;
  for (const Json& item : *value_) items.push_back({{value_, &item}, fmt::format("{}[{}]", path_, items.size())});
  return items;
}

bool Field::is_tokens() const { return is_list() && !value_->empty() && value_->front().is_number(); }

std::vector<Token> Field::tokens() const {
  expect(is_list(), "a list of token ids");
  std::vector<Token> tokens;
  for (const Json& item : *value_) {
    if (!is_whole(item, 0, std::numeric_limits<Token>::max()))
      refuse("must hold token ids alone, not " + quote(item.dump()));
    tokens.push_back(item.get<Token>());
  }
  return tokens;
}

std::string Field::to_json() const { return value_->dump(); }

std::string Field::object_json() const {
  expect(value_->is_object(), "an object");
  return to_json();
}

std::optional<Field> Field::take(std::string_view name) {
  expect(value_->is_object(), "an object");
  const auto member = value_->find(*read_.emplace(name).first);
  if (member == value_->end() || member->is_null()) return std::nullopt;
  return Field({value_, &*member}, path_of(name));
}

Field Field::require(std::string_view name) {
  std::optional<Field> member = take(name);
  if (!member) throw ApiError(400, path_of(name) + " is required", path_of(name));
  return std::move(*member);
}

std::string Field::take_text(std::string_view name) {
  const std::optional<Field> member = take(name);
  return member ? member->text() : "";
}

bool Field::take_boolean(std::string_view name, bool fallback) {
  const std::optional<Field> member = take(name);
  return member ? member->boolean() : fallback;
}

void Field::pass_on_unread(const std::function<void(std::string_view)>& reader) const {
  for (const auto& member : value_->items()) {
    if (member.value().is_null() || read_.contains(member.key())) continue;
    try {
      reader(fmt::format("{{{}:{}}}", Json(member.key()).dump(), member.value().dump()));
    } catch (const Error& error) {
      throw ApiError(400, error.what(), path_of(member.key()));
    }
  }
}

void Field::refuse(std::string_view problem) const {
  throw ApiError(400, fmt::format("{} {}", path_.empty() ? "the body" : path_, problem), path_);
}

std::string Field::path_of(std::string_view member) const {
  return fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", member);
}

void Field::expect(bool has_type, std::string_view type) const {
  if (!has_type) refuse(fmt::format("must be {}, not {}", type, quote(to_json())));
}

}  // namespace impasto::server
