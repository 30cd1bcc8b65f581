#pragma once

#include <limits>
#include <string_view>
#include <variant>
#include <vector>

#include "impasto/music.hpp"

namespace impasto::music {

struct RequestRow {
  template <typename... Values>
  using MemberOf = std::variant<Values Request::*...>;

  std::string_view name;
  MemberOf<bool, int, float, std::string, std::optional<int>, std::optional<float>, std::optional<double>,
           std::optional<uint64_t>, std::vector<uint64_t>>
      member;
  std::vector<Mode> modes;
  std::string_view help;
  double least = 0;
  double most = std::numeric_limits<double>::max();
  std::string_view fallback;  ///< The application's default, in words.
  std::vector<std::string_view> aliases;

  template <typename Value>
  bool holds() const {
    return std::holds_alternative<Value Request::*>(member);
  }
};

const std::vector<RequestRow>& request_table();

}  // namespace impasto::music
