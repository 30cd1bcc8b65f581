#pragma once

#include <limits>
#include <string_view>
#include <variant>
#include <vector>

#include "impasto/options.hpp"

namespace impasto {

struct OptionRow {
  template <typename... Values>
  using MemberOf = std::variant<Values GenerationOptions::*...>;

  std::string_view name;
  MemberOf<bool, std::optional<bool>, int, float, std::optional<int>, std::optional<float>, std::optional<uint64_t>,
           std::string, std::optional<std::string>, std::vector<std::string>, std::vector<Token>,
           std::map<Token, float>>
      member;
  std::vector<DecoderKind> decoders;  ///< Empty for all.
  std::string_view help;
  double least = 0;
  double most = std::numeric_limits<double>::infinity();
  std::vector<std::string_view> choices;
  std::optional<double> neutral;  ///< A value besides the default that has no effect.
  std::string_view fallback;      ///< The default in words, where the field's own is "absent".
  std::vector<std::string_view> aliases;

  template <typename... Values>
  bool holds() const {
    return (std::holds_alternative<Values GenerationOptions::*>(member) || ...);
  }
  bool takes_text() const { return holds<std::string, std::optional<std::string>, std::vector<std::string>>(); }
};

const std::vector<OptionRow>& option_table();

/// Refuses an option that `decoder` has no use for.
void check_options(const GenerationOptions& options, DecoderKind decoder);

}  // namespace impasto
