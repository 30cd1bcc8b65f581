#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace impasto {

/// Who can put an error right, so that a front end can choose an exit code or an HTTP status.
enum class ErrorKind : uint8_t {
  invalid_argument,  ///< An option, a prompt or another input of the caller's.
  bad_checkpoint,    ///< A model file is damaged, incomplete or inconsistent.
  unsupported,       ///< The input is sound, but Impasto cannot run it.
  not_found,         ///< A file, folder or repository is absent or closed to this user.
  network,           ///< The Hub could not be reached, or broke off.
  out_of_resources,  ///< Memory or disk space.
  device,            ///< The GPU or its driver.
  internal,          ///< A bug in Impasto.
};

/// The one exception that the library throws. what() is a single line that names the cause and the remedy.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace impasto
