#pragma once

#include <string>
#include <string_view>

#include "core/json.hpp"
#include "text/jinja/syntax.hpp"

namespace impasto::jinja {

/// A Jinja template, in the environment that transformers gives chat templates. Immutable once parsed.
class Template {
 public:
  /// `origin` says in errors where the source came from.
  Template(std::string_view source, std::string origin);

  /// `variables` is an object.
  std::string render(const Json& variables) const;

 private:
  std::string origin_;
  Body body_;
};

}  // namespace impasto::jinja
