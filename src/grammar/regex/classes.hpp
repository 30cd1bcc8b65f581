#pragma once

#include <optional>

#include "grammar/automaton/char_set.hpp"
#include "grammar/automaton/limits.hpp"
#include "grammar/cursor.hpp"
#include "grammar/regex/regex.hpp"

namespace impasto::grammar {

struct RegexFlags {
  bool ignore_case = false;
  bool dot_matches_newline = false;
  bool verbose = false;
  bool unicode = false;  ///< Whether \d, \s and \w reach beyond ASCII.
};

/// Reads the parts of a pattern that match one character: literals, escapes, the dot and bracketed classes.
class ClassReader {
 public:
  ClassReader(Cursor& cursor, Dialect dialect, const RegexFlags& flags, Budget& budget)
      : cursor_(cursor), dialect_(dialect), flags_(flags), budget_(budget) {}

  CharSet read();

  /// What \w matches.
  CharSet word() const;

  /// Skips white space and comments under the flag x.
  void skip_layout();

 private:
  CharSet dot() const;
  CharSet space() const;
  CharSet folded(const CharSet& set);
  std::optional<CharSet> named_class();
  CharSet property(bool negated);
  char32_t literal();
  char32_t numeric_escape(size_t digits);
  CharSet bracketed(int depth);
  CharSet members(size_t opening, int depth, bool first);
  CharSet member(int depth);
  std::optional<CharSet> posix_class();

  Cursor& cursor_;
  Dialect dialect_;
  const RegexFlags& flags_;
  Budget& budget_;
};

}  // namespace impasto::grammar
