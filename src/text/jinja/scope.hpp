#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/value.hpp"

namespace impasto::jinja {

/// The variables set by one pass through a loop, a macro or a block. Names must outlive the scope.
class Scope {
 public:
  explicit Scope(const Scope* parent) : parent_(parent) {}

  const Value* find(std::string_view name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
      if (const size_t at = scope->index_of(name); at < scope->variables_.size()) return &scope->variables_[at].second;
    }
    return nullptr;
  }

  void set(std::string_view name, Value value) {
    const size_t at = index_of(name);
    if (at == variables_.size()) variables_.emplace_back(name, Value());
    variables_[at].second = std::move(value);
  }

  /// Expires with the scope. A macro holds this, since a namespace can carry it out of the scope that it reads.
  std::weak_ptr<const Scope*> handle() {
    if (!handle_) handle_ = std::make_shared<const Scope*>(this);
    return handle_;
  }

 private:
  size_t index_of(std::string_view name) const {
    size_t at = 0;
    while (at < variables_.size() && variables_[at].first != name) ++at;
    spend(at / 4);
    return at;
  }

  const Scope* parent_;
  std::vector<std::pair<std::string_view, Value>> variables_;
  std::shared_ptr<const Scope*> handle_;
};

}  // namespace impasto::jinja
