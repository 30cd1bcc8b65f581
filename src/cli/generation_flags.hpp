#pragma once

#include "cli/flags.hpp"
#include "impasto/options.hpp"

namespace impasto::cli {

/// The flag for one row of the option table.
void add_table_flag(const Flags& flags, const OptionInfo& info);
/// One for every row, and those that take several as JSON.
void add_generation_flags(const Flags& flags);
GenerationOptions read_generation_flags(const Flags& flags);

/// Hidden flags of mlx-vlm's for features that Impasto lacks, so that whoever passes one is told why it cannot be used.
void add_absent_flags(const Flags& flags);
void refuse_absent_flags(const Flags& flags);

}  // namespace impasto::cli
