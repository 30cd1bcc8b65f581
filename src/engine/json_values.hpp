#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/json.hpp"

// What every table of options needs to read its values from JSON and from command-line words.

namespace impasto {

/// Thrown by read_value with what it expected.
struct Mismatch {
  const char* expected;
};

void read_value(const Json& json, bool& value);
void read_value(const Json& json, int& value);
void read_value(const Json& json, uint64_t& value);
void read_value(const Json& json, float& value);
void read_value(const Json& json, double& value);
void read_value(const Json& json, std::string& value);

[[noreturn]] void refuse_value(std::string_view name, const Mismatch& mismatch, const Json& json);

/// What follows an option's flag: no word is true, and several are a list.
Json words_to_json(std::string_view name, std::span<const std::string> words, bool takes_text);

}  // namespace impasto
