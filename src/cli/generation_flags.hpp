#pragma once

#include <string>

#include "cli/flags.hpp"
#include "impasto/options.hpp"

namespace impasto::cli {

/// "--max-tokens" for "max_tokens".
std::string to_flag(std::string name);

/// The flag for one row of the option table.
void add_table_flag(const Flags& flags, const OptionInfo& info);
/// One for every row, and those that take several as JSON.
void add_generation_flags(const Flags& flags);
GenerationOptions read_generation_flags(const Flags& flags);

}  // namespace impasto::cli
