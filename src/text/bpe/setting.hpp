#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/json.hpp"

namespace impasto::bpe {

/// A value of tokenizer.json and its place there, so that a wrong one is refused by name.
class Setting {
 public:
  Setting(const Json& value, std::string path) : value_(&value), path_(std::move(path)) {}

  /// A member that is missing reads as null.
  Setting operator[](std::string_view key) const;
  /// The same, for a key that the file chose.
  Setting named(std::string_view key) const;

  bool is_null() const;
  std::vector<Setting> items() const;
  std::string text() const;
  std::string text_or(std::string_view absent) const;
  /// A string of one character.
  std::string character() const;
  bool flag_or(bool absent) const;
  double number_or(double absent) const;
  /// A whole number from 0 to `most`.
  int count(int most) const;

  /// The steps of a pipeline stage in order: none for null, and a Sequence's list `key` in its place.
  std::vector<Setting> steps(std::string_view key) const;

  /// Refuses the value as damaged, saying what it should be.
  [[noreturn]] void expected(std::string_view what) const;
  /// Refuses a sound value, saying which ones would do.
  [[noreturn]] void unsupported(std::string_view supported) const;

 private:
  std::string description() const;

  const Json* value_;
  std::string path_;
};

}  // namespace impasto::bpe
