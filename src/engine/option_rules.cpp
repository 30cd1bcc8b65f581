// Checks options against the table, and describes it.

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "core/error.hpp"
#include "engine/option_table.hpp"

namespace impasto {
namespace {

template <typename Value>
std::optional<double> as_number(const Value& value) {
  if constexpr (std::is_same_v<Value, int> || std::is_same_v<Value, float> ||
                std::is_same_v<Value, std::optional<int>> || std::is_same_v<Value, std::optional<float>>) {
    return value;
  } else {
    return std::nullopt;
  }
}

std::optional<double> number_of(const GenerationOptions& options, const OptionRow& row) {
  return std::visit([&](auto member) { return as_number(options.*member); }, row.member);
}

bool is_integer(const OptionRow& row) { return row.holds<int, std::optional<int>, std::optional<uint64_t>>(); }

std::string requirement(const OptionRow& row) {
  if (std::isfinite(row.most)) return fmt::format("between {} and {}", row.least, row.most);
  if (row.least == 1 && is_integer(row)) return "a positive integer";
  return row.least == 0 ? "non-negative" : fmt::format("at least {}", row.least);
}

void check_value(const GenerationOptions& options, const OptionRow& row) {
  const std::optional<double> number = number_of(options, row);
  if (number && (!std::isfinite(*number) || *number < row.least || *number > row.most)) {
    fail(ErrorKind::invalid_argument, "{} must be {}, not {:g}", row.name, requirement(row), *number);
  }
  if (row.choices.empty()) return;
  const std::string& choice = options.*std::get<std::string GenerationOptions::*>(row.member);
  if (!choice.empty() && std::ranges::count(row.choices, choice) == 0) {
    fail(ErrorKind::invalid_argument, "{} must be one of {}, not {}", row.name, fmt::join(row.choices, ", "),
         quote(choice));
  }
}

bool is_neutral(const GenerationOptions& options, const OptionRow& row) {
  static const GenerationOptions kDefaults;
  return (row.neutral && number_of(options, row) == row.neutral) ||
         std::visit([&](auto member) { return options.*member == kDefaults.*member; }, row.member);
}

std::string value_name(const OptionRow& row) {
  if (row.holds<bool>()) return "";
  if (row.holds<std::optional<bool>>()) return "true|false";
  if (!row.choices.empty()) return fmt::format("{}", fmt::join(row.choices, "|"));
  if (is_integer(row) || row.holds<std::vector<Token>>()) return "N";
  if (row.holds<std::map<Token, float>>()) return "JSON";
  return row.takes_text() ? "TEXT" : "X";
}

}  // namespace

std::string_view name_of(DecoderKind decoder) {
  switch (decoder) {
    case DecoderKind::autoregressive: return "autoregressive";
    case DecoderKind::block: return "block";
    case DecoderKind::masked: return "masked";
    case DecoderKind::rolling: return "rolling";
  }
  return {};
}

void check_option_values(const GenerationOptions& options) {
  for (const OptionRow& row : option_table()) check_value(options, row);
  if (options.any_key_order && !options.json_schema) {
    fail(ErrorKind::invalid_argument, "any_key_order applies only with json_schema; leave it out");
  }
}

void check_options(const GenerationOptions& options, DecoderKind decoder) {
  for (const OptionRow& row : option_table()) {
    if (!row.decoders.empty() && std::ranges::count(row.decoders, decoder) == 0 && !is_neutral(options, row)) {
      fail(ErrorKind::invalid_argument, "{} does not apply to the {} decoder; leave it out", row.name,
           name_of(decoder));
    }
  }
}

std::vector<OptionInfo> describe_options() {
  std::vector<OptionInfo> described;
  for (const OptionRow& row : option_table()) {
    OptionInfo::Arity arity = row.holds<bool>() ? OptionInfo::Arity::none : OptionInfo::Arity::one;
    if (row.holds<std::vector<std::string>>() || row.holds<std::vector<Token>>()) arity = OptionInfo::Arity::many;
    const std::optional<double> usual = number_of({}, row);
    described.push_back({
        .name = std::string(row.name),
        .aliases = {row.aliases.begin(), row.aliases.end()},
        .arity = arity,
        .value = value_name(row),
        .fallback = usual ? fmt::format("{:g}", *usual) : std::string(row.fallback),
        .decoders = row.decoders,
        .help = std::string(row.help),
    });
  }
  return described;
}

}  // namespace impasto
