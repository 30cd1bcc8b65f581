#pragma once

#include <optional>
#include <string>

#include "text/jinja/value.hpp"

namespace impasto::jinja {

/// Python's str(), which is also what `{{ value }}` writes.
void print(Buffer& out, const Value& value);
std::string to_text(const Value& value);

/// Like to_text, but a string, safe or not, is returned as it is.
Value to_string_value(const Value& value);

/// Python's repr().
std::string to_repr(const Value& value);

/// The options of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

std::string to_json(const Value& value, const JsonStyle& style);

}  // namespace impasto::jinja
