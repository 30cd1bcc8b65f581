#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.hpp"

namespace impasto {

/// Typed access to one object of a checkpoint's JSON file. Errors name the file, the key and the value.
/// A key whose value is null counts as absent; an absent key takes the fallback, or is an error if there is none.
class Config {
 public:
  Config();
  static Config load(const std::filesystem::path& path);
  static Config parse(std::string_view text, const std::string& file_name);

  bool has(std::string_view key) const;
  bool has_null(std::string_view key) const;
  bool has_object(std::string_view key) const;
  std::vector<std::string> keys() const;

  /// An empty object if the key is absent.
  Config child(std::string_view key) const;
  /// A dimension: from 1 to kMostSize.
  int size(std::string_view key, std::optional<int> fallback = {}) const;
  /// From 0 to kMostSize.
  int count(std::string_view key, std::optional<int> fallback = {}) const;
  float number(std::string_view key, std::optional<float> fallback = {}) const;
  float positive(std::string_view key, std::optional<float> fallback = {}) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::optional<std::string_view> fallback = {}) const;
  std::vector<std::string> texts(std::string_view key) const;
  /// One count or a list of them; empty if the key is absent.
  std::vector<int> counts(std::string_view key) const;

  /// Throws "FILE: KEY is VALUE, but `requirement`".
  [[noreturn]] void refuse(std::string_view key, std::string_view requirement,
                           ErrorKind kind = ErrorKind::bad_checkpoint) const;

  static constexpr int kMostSize = 1 << 24;

 private:
  Config(std::shared_ptr<const Json> object, std::string place);
  const Json* find(std::string_view key) const;
  int integer(std::string_view key, std::optional<int> fallback, int least) const;

  std::shared_ptr<const Json> object_;
  std::string place_;  // what precedes a key in messages
};

}  // namespace impasto
