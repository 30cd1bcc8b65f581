#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include "impasto/error.hpp"

namespace impasto {

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

/// Makes text from a user or a file safe for a one-line message: in quotes, escaped, and cut if long.
std::string quote(std::string_view text);

/// A size for people: "724 MB".
std::string format_bytes(uint64_t bytes);

}  // namespace impasto
