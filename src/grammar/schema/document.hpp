#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace impasto::grammar {

/// A value in a schema's text. Unlike a general JSON value, it keeps numbers exactly as written and knows its place.
struct Node {
  enum class Type : uint8_t { null, boolean, number, string, array, object };

  Type type = Type::null;
  std::string text;  ///< A string's content, or how another scalar is written.
  const Node* parent = nullptr;
  std::string key;                              ///< The name or the index under which the parent holds it.
  std::vector<std::unique_ptr<Node>> children;  ///< In the order of the text.
  std::map<std::string, size_t, std::less<>> places;

  bool is_true() const { return type == Type::boolean && text == "true"; }
  bool is_false() const { return type == Type::boolean && text == "false"; }

  /// An object's member, or an array's item by its index.
  const Node* find(std::string_view name) const;

  /// For messages: `"minimum" at "#/properties/age"`.
  std::string describe() const;
};

std::unique_ptr<Node> parse_document(std::string_view text);

/// Throws the Error that names `keyword` and its path.
[[noreturn]] void refuse(const Node& keyword, std::string_view problem);

}  // namespace impasto::grammar
