#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

namespace impasto::server {

/// Bounds the replies in progress, whether they run or wait in the model's queue.
class Admission {
 public:
  /// A request's places, from before it is parsed until it is answered. It throws an ApiError if there are too few.
  class Ticket {
   public:
    explicit Ticket(Admission& admission);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    void grow_to(int places);
    /// Throws once the server's patience is over.
    void check() const;

   private:
    Admission* admission_;
    int places_ = 0;
  };

  explicit Admission(int places) : places_(places) {}

  /// Throws while draining.
  void check_open() const;
  /// Gives out no more tickets, and waits for those that are out.
  void drain(std::chrono::milliseconds patience);

 private:
  int places_;
  std::mutex mutex_;
  std::condition_variable emptied_;
  int taken_ = 0;
  std::atomic<bool> is_draining_ = false;
  std::atomic<bool> is_over_ = false;
};

}  // namespace impasto::server
