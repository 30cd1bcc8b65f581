#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>

namespace impasto::image {

/// Lets threads through one at a time, in the order in which they came.
class Turnstile {
 public:
  class Turn {
   public:
    /// Calls `check` while it waits. What that throws gives up the place.
    Turn(Turnstile& turnstile, const std::function<void()>& check);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { leave(); }

   private:
    bool wait_a_while();
    void leave();

    Turnstile* turnstile_;
  };

  /// With the one whose turn it is.
  int threads() const;

 private:
  mutable std::mutex mutex_;
  std::condition_variable moved_;
  std::list<const Turn*> line_;
};

}  // namespace impasto::image
