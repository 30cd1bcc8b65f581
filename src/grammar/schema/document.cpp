#include "grammar/schema/document.hpp"

#include <utility>

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json.hpp"

namespace impasto::grammar {
namespace {

constexpr std::string_view kWhat = "the JSON schema";
constexpr size_t kMostKeyBytesShown = 100;

/// A handler for nlohmann's SAX parser.
class Builder {
 public:
  bool null() { return add(Node::Type::null, "null"); }
  bool boolean(bool value) { return add(Node::Type::boolean, value ? "true" : "false"); }
  bool number_integer(int64_t value) { return add(Node::Type::number, std::to_string(value)); }
  bool number_unsigned(uint64_t value) { return add(Node::Type::number, std::to_string(value)); }
  bool number_float(double, const std::string& text) { return add(Node::Type::number, text); }
  bool string(const std::string& text) { return add(Node::Type::string, text); }
  static bool binary(const nlohmann::json::binary_t&) { return false; }
  bool start_object(size_t) { return add(Node::Type::object, ""); }
  bool start_array(size_t) { return add(Node::Type::array, ""); }
  bool end_object() { return end_array(); }
  bool end_array() {
    open_.pop_back();
    return true;
  }
  bool key(const std::string& name) {
    key_ = name;
    return true;
  }
  static bool parse_error(size_t, const std::string&, const nlohmann::json::exception&) { return false; }

  std::unique_ptr<Node> root;

 private:
  bool add(Node::Type type, std::string text) {
    auto node = std::make_unique<Node>(Node{.type = type, .text = std::move(text)});
    Node* parent = open_.empty() ? nullptr : open_.back();
    if (type >= Node::Type::array) open_.push_back(node.get());
    if (!parent) {
      root = std::move(node);
      return true;
    }
    node->parent = parent;
    node->key = parent->type == Node::Type::array ? std::to_string(parent->children.size()) : key_;
    // As in other readers of JSON, a repeated key keeps its first place and its last value.
    const auto [place, is_new] = parent->places.try_emplace(node->key, parent->children.size());
    if (is_new) parent->children.emplace_back();
    parent->children[place->second] = std::move(node);
    return true;
  }

  std::vector<Node*> open_;
  std::string key_;
};

std::string pointer_to(const Node& node) {
  if (!node.parent) return "#";
  std::string pointer = pointer_to(*node.parent) + "/";
  for (const char c : std::string_view(node.key).substr(0, kMostKeyBytesShown)) {
    if (c == '~' || c == '/') {
      pointer += c == '~' ? "~0" : "~1";
    } else {
      pointer += c;
    }
  }
  return pointer;
}

}  // namespace

const Node* Node::find(std::string_view name) const {
  const auto place = places.find(name);
  return place == places.end() ? nullptr : children[place->second].get();
}

std::string Node::describe() const {
  return parent ? fmt::format("{} at {}", quote(key), quote(pointer_to(*parent))) : "root";
}

std::unique_ptr<Node> parse_document(std::string_view text) {
  require_shallow_json(text, kWhat, ErrorKind::invalid_argument);
  Builder builder;
  if (text.find('\0') != std::string_view::npos || !nlohmann::json::sax_parse(text, &builder)) {
    parse_json(text, kWhat, ErrorKind::invalid_argument);  // for its account of the fault
    fail(ErrorKind::invalid_argument, "{} is not valid JSON", kWhat);
  }
  return std::move(builder.root);
}

void refuse(const Node& keyword, std::string_view problem) {
  fail(ErrorKind::invalid_argument, "{}'s {} {}", kWhat, keyword.describe(), problem);
}

}  // namespace impasto::grammar
