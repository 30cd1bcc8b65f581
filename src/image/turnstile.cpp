#include "image/turnstile.hpp"

#include <chrono>

namespace impasto::image {

Turnstile::Turn::Turn(Turnstile& turnstile, const std::function<void()>& check) : turnstile_(&turnstile) {
  {
    const std::scoped_lock lock(turnstile.mutex_);
    turnstile.line_.push_back(this);
  }
  try {
    while (!wait_a_while()) {
      if (check) check();
    }
  } catch (...) {
    leave();
    throw;
  }
}

bool Turnstile::Turn::wait_a_while() {
  std::unique_lock lock(turnstile_->mutex_);
  return turnstile_->moved_.wait_for(lock, std::chrono::milliseconds(50),
                                     [&] { return turnstile_->line_.front() == this; });
}

void Turnstile::Turn::leave() {
  const std::scoped_lock lock(turnstile_->mutex_);
  turnstile_->line_.remove(this);
  turnstile_->moved_.notify_all();
}

int Turnstile::threads() const {
  const std::scoped_lock lock(mutex_);
  return static_cast<int>(line_.size());
}

}  // namespace impasto::image
