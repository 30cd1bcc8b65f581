#include <fmt/format.h>

#include "cli/console.hpp"
#include "cli/load_flags.hpp"

namespace impasto::cli {
namespace {

struct TokenizeCommand {
  Source source;
  std::string file;
};

int run(TokenizeCommand command) {
  attach_console(command.source, true);
  const std::string text = read_text_file(command.file);
  print_result(fmt::format("[{}]\n", fmt::join(Processor::load(command.source).encode(text), ", ")));
  return 0;
}

void define(const Flags& flags) {
  const auto command = std::make_shared<TokenizeCommand>();
  flags.value("--file", command->file, "The text; - is standard input").required();
  add_source_flags(flags, command->source);
  flags.runs([=] { return run(*command); });
}

const Command kCommand("tokenize", "Prints the token ids of a file's exact text", define);

}  // namespace
}  // namespace impasto::cli
