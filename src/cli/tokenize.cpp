#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/console.hpp"

namespace impasto::cli {

int run(TokenizeCommand command) {
  attach_console(command.source, true);
  const std::string text = read_text_file(command.file);
  print_result(fmt::format("[{}]\n", fmt::join(Processor::load(command.source).encode(text), ", ")));
  return 0;
}

}  // namespace impasto::cli
