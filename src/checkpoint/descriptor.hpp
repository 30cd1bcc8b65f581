#pragma once

#include <cerrno>
#include <system_error>
#include <utility>

#include <unistd.h>

namespace impasto {

/// Owns the result of open(2), which may be a failure.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

inline std::error_code last_error() { return {errno, std::generic_category()}; }

}  // namespace impasto
