#pragma once

#include <optional>
#include <string_view>

#include <termios.h>

// The terminal on standard output.

namespace impasto::cli {

struct TerminalSize {
  int columns = 120;
  int rows = 20;

  bool operator==(const TerminalSize&) const = default;
};

/// The default value if the terminal does not say.
TerminalSize terminal_size();

/// Whether standard output is a terminal that can move its cursor.
bool can_redraw();
/// Follows the NO_COLOR convention.
bool wants_color();
/// False for a job that the shell has put in the background.
bool is_in_foreground();

/// Writes codes as they are, in one call if it can. A terminal that has gone away is no error here.
void write_to_terminal(std::string_view bytes);

/// While it lives the cursor is hidden, and keys neither echo nor discard output: either would move the cursor.
class QuietTerminal {
 public:
  QuietTerminal();
  QuietTerminal(const QuietTerminal&) = delete;
  QuietTerminal& operator=(const QuietTerminal&) = delete;
  ~QuietTerminal();

 private:
  std::optional<termios> earlier_;
};

}  // namespace impasto::cli
