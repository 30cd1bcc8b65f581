#pragma once

#include <string>
#include <string_view>

#include "impasto/processor.hpp"

// Results go to standard output, and everything else to standard error.

namespace impasto::cli {

bool is_terminal(int descriptor);

/// Replaces the control characters that a terminal would obey by visible ones. Line breaks and tabs stay.
std::string printable(std::string_view text);

/// Writes at once, and fails if it cannot. A file or a pipe gets the text exactly, and a terminal as printable.
void print_result(std::string_view text);

/// To standard error, as printable.
void print_aside(std::string_view text);

/// A bar on a terminal; otherwise one line when a task starts.
void show_progress(const Progress& progress);

/// Makes a source report to this console. Without `verbose`, progress is shown only on a terminal.
void attach_console(Source& source, bool verbose);

/// A file's bytes; "-" is standard input.
std::string read_text_file(const std::string& path);

}  // namespace impasto::cli
