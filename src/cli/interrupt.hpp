#pragma once

#include "impasto/model.hpp"

namespace impasto::cli {

inline constexpr int kInterruptedStatus = 130;

/// While it lives, Ctrl-C cancels a generation instead of ending the process. A second Ctrl-C ends it after all.
class CancelOnInterrupt {
 public:
  explicit CancelOnInterrupt(const Generation& generation);
  CancelOnInterrupt(const CancelOnInterrupt&) = delete;
  CancelOnInterrupt& operator=(const CancelOnInterrupt&) = delete;
  ~CancelOnInterrupt();
};

}  // namespace impasto::cli
