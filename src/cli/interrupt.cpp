#include "cli/interrupt.hpp"

#include <atomic>
#include <csignal>

namespace impasto::cli {
namespace {

std::atomic<const Generation*> interruptible = nullptr;
struct sigaction earlier_action;
std::atomic<int> waiting_signal = 0;

void on_interrupt(int /*signal*/) {
  sigaction(SIGINT, &earlier_action, nullptr);
  if (const Generation* generation = interruptible.load()) generation->cancel();
}

void defer(int signal) { waiting_signal = signal; }

void handle(int signal, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  // Ctrl-C repeats while it is held. Any other signal comes twice only if the first could not be obeyed.
  action.sa_flags = static_cast<int>(signal == SIGINT ? SA_RESTART : SA_RESTART | SA_RESETHAND);
  sigaction(signal, &action, nullptr);
}

}  // namespace

CancelOnInterrupt::CancelOnInterrupt(const Generation& generation) {
  interruptible = &generation;
  sigaction(SIGINT, nullptr, &earlier_action);
  handle(SIGINT, on_interrupt);
}

CancelOnInterrupt::~CancelOnInterrupt() {
  sigaction(SIGINT, &earlier_action, nullptr);
  interruptible = nullptr;
}

DeferredSignals::DeferredSignals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_DFL) continue;
    deferred_.push_back(signal);
    handle(signal, defer);
  }
}

DeferredSignals::~DeferredSignals() {
  for (const int signal : deferred_) handle(signal, SIG_DFL);
  if (const std::optional<int> signal = take()) static_cast<void>(std::raise(*signal));
}

std::optional<int> DeferredSignals::take() {
  const int signal = waiting_signal.exchange(0);
  return signal == 0 ? std::nullopt : std::optional(signal);
}

void DeferredSignals::obey(int signal) {
  handle(signal, SIG_DFL);
  static_cast<void>(std::raise(signal));
  handle(signal, defer);
}

}  // namespace impasto::cli
