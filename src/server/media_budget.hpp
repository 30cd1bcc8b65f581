#pragma once

#include <atomic>
#include <cstdint>

#include "core/turnstile.hpp"

namespace impasto::server {

/// Bounds the bytes of files that all requests hold, from their first byte until they are answered.
class MediaBudget {
 public:
  /// What one request holds. It grows as bytes arrive, so that a client gains nothing by announcing them.
  class Share {
   public:
    explicit Share(MediaBudget& budget) : budget_(&budget) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { budget_->taken_ -= bytes_; }

    /// Throws an ApiError if others hold too much.
    void grow_to(uint64_t bytes);

   private:
    MediaBudget* budget_;
    uint64_t bytes_ = 0;
  };

  explicit MediaBudget(uint64_t bytes) : limit_(bytes) {}

  /// For opening a file, which may decode its first frames.
  Turnstile& openings() { return openings_; }

 private:
  uint64_t limit_;
  std::atomic<uint64_t> taken_ = 0;
  Turnstile openings_{4};
};

}  // namespace impasto::server
