#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "grammar/schema/document.hpp"

namespace impasto::grammar {

/// Resolves `$ref` within one document, by JSON pointer, `$id` and `$anchor`. Nothing is ever fetched.
class References {
 public:
  explicit References(const Node& root);

  /// Drafts count 3 to 7, then 2019 and 2020, which is also assumed when `$schema` names none.
  int draft() const { return draft_; }

  const Node& resolve(const Node& reference) const;

 private:
  void index(const Node& node, std::string base);
  const Node* find(const std::string& resource, const std::string& fragment) const;

  const Node& root_;
  int draft_;
  std::map<std::string, const Node*> named_;
  std::unordered_map<const Node*, std::string> bases_;  ///< Of the objects that set one.
};

}  // namespace impasto::grammar
