#include "grammar/schema/references.hpp"

#include <algorithm>
#include <charconv>
#include <string_view>
#include <utility>
#include <vector>

#include "core/error.hpp"

namespace impasto::grammar {
namespace {

constexpr size_t kMostUriBytes = 2000;

int draft_of(const Node& root) {
  const Node* declared = root.find("$schema");
  if (!declared) return 2020;
  for (int draft = 0; draft <= 7; ++draft) {
    if (declared->text.find(fmt::format("draft-0{}", draft)) != std::string::npos) return std::max(draft, 3);
  }
  return declared->text.find("2019-09") != std::string::npos ? 2019 : 2020;
}

std::vector<std::string_view> split_path(std::string_view path) {
  std::vector<std::string_view> segments;
  for (size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
    end = path.find('/', start);
    segments.push_back(path.substr(start, end - start));
  }
  return segments;
}

std::string without_dot_segments(std::string_view uri) {
  std::string result;
  for (const std::string_view segment : split_path(uri)) {
    if (segment == "..") {
      result.resize(std::min(result.rfind('/'), result.size()));
    } else if (segment != ".") {
      result.append("/").append(segment);
    }
  }
  return result.erase(0, 1);
}

/// RFC 3986's resolution of a reference that has no fragment.
std::string absolute(std::string_view base, std::string_view reference) {
  if (reference.empty()) return std::string(base);
  const size_t authority = base.find("://");
  size_t kept = base.rfind('/') + 1;
  if (reference.find(':') < reference.find('/')) {
    kept = 0;
  } else if (reference.starts_with("//")) {
    kept = base.find(':') + 1;
  } else if (reference.starts_with('/')) {
    kept = authority == std::string_view::npos ? 0 : base.find('/', authority + 3);
  }
  return without_dot_segments(std::string(base.substr(0, kept)).append(reference));
}

std::pair<std::string_view, std::string_view> split_fragment(const Node& uri) {
  const std::string_view text = uri.text;
  if (text.size() > kMostUriBytes) refuse(uri, fmt::format("is longer than the limit of {} bytes", kMostUriBytes));
  const size_t hash = std::min(text.find('#'), text.size());
  return {text.substr(0, hash), text.substr(std::min(hash + 1, text.size()))};
}

std::string percent_decoded(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<uint8_t>(text[i]);
    if (uint8_t escaped = 0; byte == '%' && i + 2 < text.size() &&
                             std::from_chars(&text[i + 1], &text[i + 1] + 2, escaped, 16).ptr == &text[i + 1] + 2) {
      byte = escaped;
      i += 2;
    }
    result.push_back(static_cast<char>(byte));
  }
  return result;
}

const Node* follow_pointer(const Node* node, std::string_view pointer) {
  const auto segments = split_path(pointer);
  for (size_t i = 1; node && i < segments.size(); ++i) {
    std::string name(segments[i]);
    for (size_t tilde = 0; (tilde = name.find('~', tilde)) != std::string::npos; ++tilde) {
      if (name[tilde + 1] == '0' || name[tilde + 1] == '1') name.replace(tilde, 2, name[tilde + 1] == '0' ? "~" : "/");
    }
    node = node->find(name);
  }
  return node;
}

const Node* string_member(const Node& object, std::string_view name) {
  const Node* member = object.find(name);
  return member && member->type == Node::Type::string ? member : nullptr;
}

}  // namespace

References::References(const Node& root) : root_(root), draft_(draft_of(root)) {
  named_[""] = &root;
  bases_[&root] = "";
  index(root, "");
}

void References::index(const Node& node, std::string base) {
  const Node* id = string_member(node, "$id");
  if (!id && (draft_ <= 4 || &node == &root_)) id = string_member(node, "id");
  if (id && (draft_ > 7 || &node == &root_ || !node.find("$ref"))) {
    const auto [resource, anchor] = split_fragment(*id);
    if (!resource.empty()) {
      base = bases_[&node] = absolute(base, resource);
      if (base.size() > kMostUriBytes) refuse(*id, fmt::format("makes an address of over {} bytes", kMostUriBytes));
      named_.try_emplace(base, &node);
    }
    if (!anchor.empty()) named_.try_emplace(fmt::format("{}#{}", base, anchor), &node);
  }
  for (const std::string_view keyword : {"$anchor", "$dynamicAnchor"}) {
    if (const Node* anchor = string_member(node, keyword)) named_.try_emplace(base + "#" + anchor->text, &node);
  }
  const bool holds_schemas = node.key == "properties" || node.key == "$defs" || node.key == "definitions";
  for (const auto& child : node.children) {
    const std::string_view key = child->key;
    const bool is_data = !holds_schemas && (key == "enum" || key == "const" || key == "default" || key == "examples");
    if (!is_data && !child->children.empty()) index(*child, base);
  }
}

const Node* References::find(const std::string& resource, const std::string& fragment) const {
  const bool is_pointer = fragment.empty() || fragment.starts_with('/');
  const auto named = named_.find(is_pointer ? resource : resource + "#" + fragment);
  if (named == named_.end()) return nullptr;
  return is_pointer ? follow_pointer(named->second, fragment) : named->second;
}

const Node& References::resolve(const Node& reference) const {
  if (reference.type != Node::Type::string) refuse(reference, "must be a string");
  const Node* holder = reference.parent;
  while (!bases_.contains(holder)) holder = holder->parent;
  const auto [relative, encoded] = split_fragment(reference);
  const std::string resource = absolute(bases_.at(holder), relative);
  const std::string fragment = percent_decoded(encoded);
  const Node* target = find(resource, fragment);
  // Many schemas give their parts an id as a mere label, and still point from the root.
  if (!target && relative.empty()) target = find(bases_.at(&root_), fragment);
  if (target) return *target;
  if (!named_.contains(resource)) {
    refuse(reference,
           fmt::format("points to another document, {}; remote references are never fetched, so copy it into "
                       "$defs",
                       quote(reference.text)));
  }
  refuse(reference, fmt::format("points to {}, which does not exist", quote(reference.text)));
}

}  // namespace impasto::grammar
