#include <algorithm>
#include <exception>
#include <new>
#include <string>

#include "cli/console.hpp"
#include "cli/flags.hpp"
#include "impasto/error.hpp"

namespace {

int report(std::string message, int status) {
  std::ranges::replace(message, '\n', ' ');
  impasto::cli::print_aside("impasto: " + message + "\n");
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return impasto::cli::run_command_line({argv + 1, argv + argc});
  } catch (const impasto::Error& error) {
    return report(error.what(), error.kind() == impasto::ErrorKind::invalid_argument ? 2 : 1);
  } catch (const std::bad_alloc&) {
    return report("out of memory; free some, or use a smaller model or a shorter prompt", 1);
  } catch (const std::exception& error) {
    return report(error.what(), 1);
  }
}
