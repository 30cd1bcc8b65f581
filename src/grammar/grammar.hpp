#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "impasto/tools.hpp"

namespace impasto::grammar {

class Syntax;

/// A compiled constraint. It is immutable, cheap to copy, and independent of any vocabulary.
///
/// A constraint that is malformed, unsatisfiable, unsupported or too large is refused with an invalid_argument Error
/// that gives the keyword and its path, or the line and column. docs/constraint-languages.md lists what is supported.
class Grammar {
 public:
  static Grammar json_schema(std::string_view text, bool any_key_order = false);

  /// In the dialect of Rust's regex crate. It must match the whole output.
  static Grammar regex(std::string_view pattern);

  static Grammar choice(std::span<const std::string> options);

  /// In llama.cpp's notation, starting at the rule `root`.
  static Grammar gbnf(std::string_view text);

  /// Text and then calls or, given the schema of an `answer`, either that document or calls.
  static Grammar tool_calls(const ToolCalling& calling, const std::optional<std::string>& answer = {},
                            bool any_key_order = false);

  /// One line for each part of the constraint that may not do what its author expects, such as an unknown `format`.
  const std::vector<std::string>& warnings() const;

 private:
  friend class Matcher;

  explicit Grammar(std::shared_ptr<const Syntax> syntax);

  std::shared_ptr<const Syntax> syntax_;
};

}  // namespace impasto::grammar
