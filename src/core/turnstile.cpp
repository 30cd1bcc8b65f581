#include "core/turnstile.hpp"

#include <algorithm>
#include <chrono>

namespace impasto {

Turnstile::Turn::Turn(Turnstile& turnstile) : turnstile_(&turnstile) {
  const std::scoped_lock lock(turnstile.mutex_);
  turnstile.line_.push_back(this);
}

// As it delegates, the destructor runs if `check` throws.
Turnstile::Turn::Turn(Turnstile& turnstile, const std::function<void()>& check) : Turn(turnstile) {
  while (!comes_soon()) {
    if (check) check();
  }
}

Turnstile::Turn::~Turn() {
  const std::scoped_lock lock(turnstile_->mutex_);
  turnstile_->line_.remove(this);
  turnstile_->moved_.notify_all();
}

bool Turnstile::Turn::comes_soon() {
  const std::list<const Turn*>& line = turnstile_->line_;
  std::unique_lock lock(turnstile_->mutex_);
  return turnstile_->moved_.wait_for(lock, std::chrono::milliseconds(50), [&] {
    return std::distance(line.begin(), std::ranges::find(line, this)) < turnstile_->width_;
  });
}

int Turnstile::threads() const {
  const std::scoped_lock lock(mutex_);
  return static_cast<int>(line_.size());
}

}  // namespace impasto
