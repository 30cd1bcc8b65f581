#include <iostream>
#include <string>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "core/error.hpp"
#include "core/utf8.hpp"
#include "impasto/constraint.hpp"

namespace impasto::cli {

int run(const CheckCommand& command) {
  const Constraint constraint(command.options);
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

}  // namespace impasto::cli
