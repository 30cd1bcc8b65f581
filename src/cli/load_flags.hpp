#pragma once

#include "cli/flags.hpp"
#include "impasto/load.hpp"

namespace impasto::cli {

void add_source_flags(const Flags& flags, Source& source);
/// Includes those of the source.
void add_load_flags(const Flags& flags, LoadOptions& load);
/// The drafter and the prefix cache, for the commands that write replies.
void add_reuse_flags(const Flags& flags, LoadOptions& load);

}  // namespace impasto::cli
