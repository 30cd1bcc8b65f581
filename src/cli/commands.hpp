#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "impasto/benchmark.hpp"
#include "impasto/model.hpp"

namespace impasto::cli {

struct GenerateCommand {
  LoadOptions load;
  GenerationOptions options;
  std::vector<std::string> prompts;
  std::optional<std::string> prompt_file;
  std::optional<std::string> system;
  bool raw = false;
  bool chat = false;
  bool describe_schema = false;
  bool json = false;
  bool verbose = true;
  bool live_view = true;
};

struct TokenizeCommand {
  Source source;
  std::string file;
};

struct CheckCommand {
  GenerationOptions options;
};

struct BenchCommand {
  BenchmarkOptions options;
  bool json = false;
  bool profile = false;
};

/// Help, or the version.
struct PrintCommand {
  std::string text;
};

using Command = std::variant<PrintCommand, GenerateCommand, TokenizeCommand, CheckCommand, BenchCommand>;

Command parse_command_line(std::vector<std::string> words);

/// Each returns the exit status.
int run(const PrintCommand& command);
int run(GenerateCommand command);
int run(TokenizeCommand command);
int run(const CheckCommand& command);
int run(BenchCommand command);

}  // namespace impasto::cli
