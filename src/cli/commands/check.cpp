#include <algorithm>
#include <array>
#include <iostream>
#include <string>

#include "cli/console.hpp"
#include "cli/generation_flags.hpp"
#include "core/error.hpp"
#include "core/utf8.hpp"
#include "impasto/constraint.hpp"

namespace impasto::cli {
namespace {

int run(const GenerationOptions& options) {
  const Constraint constraint(options);
  for (const std::string& warning : constraint.warnings()) print_aside(fmt::format("Warning: {}\n", warning));

  std::ios::sync_with_stdio(false);
  bool is_first = true;
  for (std::string line; std::getline(std::cin, line); is_first = false) {
    if (line.ends_with('\r')) line.pop_back();
    print_result(constraint.accepts(is_first ? without_bom(line) : line) ? "accept\n" : "reject\n");
  }
  if (std::cin.bad()) fail(ErrorKind::not_found, "cannot read standard input; pipe in one candidate per line");
  return 0;
}

void define(const Flags& flags) {
  constexpr std::array kNames = {"json_schema", "any_key_order", "regex", "choice", "grammar"};
  for (const OptionInfo& info : describe_options()) {
    if (std::ranges::count(kNames, info.name) > 0) add_table_flag(flags, info);
  }
  flags.runs([=] { return run(read_generation_flags(flags)); });
}

const Command kCommand("check", "Prints accept or reject for each line of standard input, under a constraint", define);

}  // namespace
}  // namespace impasto::cli
