#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <list>
#include <mutex>

namespace impasto {

/// Lets a few threads through at a time, in the order in which they came.
class Turnstile {
 public:
  class Turn {
   public:
    /// Waits. Meanwhile it calls `check`, if there is one, now and then, which throws to give up.
    Turn(Turnstile& turnstile, const std::function<void()>& check);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    explicit Turn(Turnstile& turnstile);
    bool comes_soon();

    Turnstile* turnstile_;
  };

  explicit Turnstile(std::ptrdiff_t width) : width_(width) {}

  /// Those that are through, and those that wait.
  int threads() const;

 private:
  std::ptrdiff_t width_;
  mutable std::mutex mutex_;
  std::condition_variable moved_;
  std::list<const Turn*> line_;  // the first `width_` are through
};

}  // namespace impasto
