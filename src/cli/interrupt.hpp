#pragma once

#include <optional>
#include <vector>

#include "impasto/model.hpp"

namespace impasto::cli {

inline constexpr int kInterruptedStatus = 130;

/// While it lives, Ctrl-C cancels a generation. A second Ctrl-C does what the first would otherwise have done.
class CancelOnInterrupt {
 public:
  explicit CancelOnInterrupt(const Generation& generation);
  CancelOnInterrupt(const CancelOnInterrupt&) = delete;
  CancelOnInterrupt& operator=(const CancelOnInterrupt&) = delete;
  ~CancelOnInterrupt();
};

/// While it lives, a signal that would end or suspend the process waits until the terminal has been put in order.
class DeferredSignals {
 public:
  DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  /// Obeys one that is still waiting.
  ~DeferredSignals();

  static std::optional<int> take();
  /// Returns only when a suspended process goes on.
  static void obey(int signal);

 private:
  std::vector<int> deferred_;  // those that had their default action; an ignored one stays ignored
};

}  // namespace impasto::cli
