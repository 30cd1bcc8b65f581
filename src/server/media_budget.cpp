#include "server/media_budget.hpp"

#include "server/api_error.hpp"

namespace impasto::server {

void MediaBudget::Share::grow_to(uint64_t bytes) {
  if (bytes <= bytes_) return;
  const uint64_t more = bytes - bytes_;
  uint64_t taken = budget_->taken_;
  do {
    if (taken + more > budget_->limit_) {
      throw ApiError(503, "the server holds as much media as --max-total-media-bytes allows; try again soon");
    }
  } while (!budget_->taken_.compare_exchange_weak(taken, taken + more));
  bytes_ = bytes;
}

}  // namespace impasto::server
