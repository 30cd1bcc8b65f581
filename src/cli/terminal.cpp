#include "cli/terminal.hpp"

#include <cerrno>
#include <cstdlib>

#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/console.hpp"

namespace impasto::cli {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

TerminalSize terminal_size() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row == 0) return {};
  return {size.ws_col, size.ws_row};
}

bool can_redraw() { return is_terminal(STDOUT_FILENO) && variable("TERM") != "dumb"; }

bool wants_color() { return variable("NO_COLOR").empty(); }

bool is_in_foreground() {
  const pid_t group = tcgetpgrp(STDOUT_FILENO);
  return group <= 0 || group == getpgrp();
}

void write_to_terminal(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(STDOUT_FILENO, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return;
    if (written > 0) bytes.remove_prefix(written);
  }
}

QuietTerminal::QuietTerminal() {
  if (termios mode{}; tcgetattr(STDOUT_FILENO, &mode) == 0) {
    earlier_ = mode;
    mode.c_lflag = (mode.c_lflag & ~tcflag_t{ECHO}) | NOFLSH;
    tcsetattr(STDOUT_FILENO, TCSANOW, &mode);
  }
  write_to_terminal("\x1b[?25l");
}

QuietTerminal::~QuietTerminal() {
  write_to_terminal("\x1b[?25h");
  if (earlier_) tcsetattr(STDOUT_FILENO, TCSANOW, &*earlier_);
}

}  // namespace impasto::cli
