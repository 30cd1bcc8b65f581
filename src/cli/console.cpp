#include "cli/console.hpp"

#include <cerrno>
#include <cstdio>
#include <system_error>

#include <unistd.h>

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/utf8.hpp"

namespace impasto::cli {
namespace {

std::string task_in_progress;
int percent_shown = -1;

void write_aside(std::string_view text) { static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr)); }

void erase_bar() {
  if (percent_shown >= 0) write_aside("\r\x1b[2K");
  percent_shown = -1;
}

void draw_bar(const Progress& progress) {
  constexpr int kWidth = 20;
  constexpr size_t kMostLabel = 44;  // keeps the line within 80 columns, so that it can be erased
  const auto percent = static_cast<int>(100 * progress.done / progress.total);
  if (percent == percent_shown) return;
  percent_shown = percent;
  const int filled = percent * kWidth / 100;
  write_aside(fmt::format("\r\x1b[2K{} [{}{}] {:3}%", printable(progress.task.substr(0, kMostLabel)),
                          std::string(filled, '#'), std::string(kWidth - filled, '.'), percent));
}

}  // namespace

bool is_terminal(int descriptor) { return isatty(descriptor) == 1; }

std::string printable(std::string_view text) {
  constexpr char32_t kControlPictures = 0x2400;
  std::string out;
  while (!text.empty()) {
    const Utf8Char next = decode_utf8(text);
    const char32_t c = next.code_point;
    if (!is_control(c) || c == '\n' || c == '\t') {
      append_utf8(out, c);
    } else if (c != '\r') {
      append_utf8(out, c < 0x20 ? kControlPictures + c : 0xFFFD);
    }
    text.remove_prefix(next.size);
  }
  return out;
}

void print_result(std::string_view text) {
  static const bool kIsTerminal = is_terminal(STDOUT_FILENO);
  const std::string shown = kIsTerminal ? printable(text) : std::string(text);
  if (std::fwrite(shown.data(), 1, shown.size(), stdout) != shown.size() || std::fflush(stdout) != 0) {
    fail(ErrorKind::out_of_resources, "cannot write to standard output: {}", std::generic_category().message(errno));
  }
}

void print_aside(std::string_view text) {
  erase_bar();
  write_aside(printable(text));
}

void show_progress(const Progress& progress) {
  if (progress.done >= progress.total) {
    erase_bar();
    task_in_progress.clear();
  } else if (is_terminal(STDERR_FILENO)) {
    draw_bar(progress);
  } else if (task_in_progress != progress.task) {
    task_in_progress = progress.task;
    print_aside(task_in_progress + "...\n");
  }
}

void attach_console(Source& source, bool verbose) {
  if (verbose || is_terminal(STDERR_FILENO)) source.progress = show_progress;
  source.notice = [](std::string_view notice) { print_aside(fmt::format("{}\n", notice)); };
}

std::string read_text_file(const std::string& path) {
  constexpr size_t kMostBytes = 64'000'000;
  std::string text;
  try {
    text = read_file(path == "-" ? "/dev/stdin" : path, kMostBytes);
  } catch (const Error& error) {
    throw Error(ErrorKind::invalid_argument, error.what());  // a flag named it
  }
  require_utf8(text, path == "-" ? "standard input" : quote(path));
  return text;
}

}  // namespace impasto::cli
