#include "cli/interrupt.hpp"

#include <atomic>
#include <csignal>

namespace impasto::cli {
namespace {

std::atomic<const Generation*> interruptible = nullptr;
struct sigaction earlier_action;

void on_interrupt(int /*signal*/) {
  if (const Generation* generation = interruptible.load()) generation->cancel();
}

}  // namespace

CancelOnInterrupt::CancelOnInterrupt(const Generation& generation) {
  interruptible = &generation;
  struct sigaction action{};
  action.sa_handler = on_interrupt;
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, &earlier_action);
}

CancelOnInterrupt::~CancelOnInterrupt() {
  sigaction(SIGINT, &earlier_action, nullptr);
  interruptible = nullptr;
}

}  // namespace impasto::cli
