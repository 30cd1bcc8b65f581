#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.hpp"
#include "impasto/types.hpp"

namespace impasto::server {

/// A value in a request's body, which knows its place. Asked for a type that it does not have, it throws an ApiError
/// that names the place. A null counts as absent.
class Field {
 public:
  /// The body itself, which must be an object.
  static Field parse(std::string_view body);

  bool is_text() const;
  bool is_list() const;
  /// Whether it is a list that starts with a number.
  bool is_tokens() const;
  bool is_false() const;

  std::string text() const { return std::string(view()); }
  /// Valid while any field of the body lives.
  std::string_view view() const;
  bool boolean() const;
  int integer(int least, int most) const;
  std::vector<Field> items() const;
  std::vector<Token> tokens() const;
  std::string to_json() const;
  /// As to_json, for an object alone.
  std::string object_json() const;

  /// Both mark the member as read.
  std::optional<Field> take(std::string_view name);
  Field require(std::string_view name);
  /// Empty if absent.
  std::string take_text(std::string_view name);
  bool take_boolean(std::string_view name, bool fallback = false);
  /// Gives `reader` each member that has not been read, as a JSON object of its own. Its Error is put down to that
  /// member.
  void pass_on_unread(const std::function<void(std::string_view)>& reader) const;

  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  Field(std::shared_ptr<const Json> value, std::string path) : value_(std::move(value)), path_(std::move(path)) {}

  std::string path_of(std::string_view member) const;
  void expect(bool has_type, std::string_view type) const;

  std::shared_ptr<const Json> value_;  // shares the ownership of the body
  std::string path_;
  std::set<std::string, std::less<>> read_;
};

}  // namespace impasto::server
