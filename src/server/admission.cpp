#include "server/admission.hpp"

#include <fmt/core.h>

#include "server/api_error.hpp"

namespace impasto::server {

Admission::Ticket::Ticket(Admission& admission) : admission_(&admission) { grow_to(1); }

Admission::Ticket::~Ticket() {
  const std::scoped_lock lock(admission_->mutex_);
  admission_->taken_ -= places_;
  if (admission_->taken_ == 0) admission_->emptied_.notify_all();
}

void Admission::Ticket::grow_to(int places) {
  if (places > admission_->places_) {
    throw ApiError(
        400, fmt::format("this server takes at most {} replies at once, not {}", admission_->places_, places), "n");
  }
  const std::scoped_lock lock(admission_->mutex_);
  if (places_ == 0) admission_->check_open();
  if (admission_->taken_ - places_ + places > admission_->places_) {
    throw ApiError(429, "the queue is full; try again soon", {}, "queue_full");
  }
  admission_->taken_ += places - places_;
  places_ = places;
}

void Admission::Ticket::check() const {
  if (admission_->is_over_) admission_->check_open();
}

void Admission::check_open() const {
  if (is_draining_) throw ApiError(503, "the server is shutting down; try another, or later", {}, "shutting_down");
}

void Admission::drain(std::chrono::milliseconds patience) {
  constexpr std::chrono::seconds kTimeToSaySo{2};
  const auto is_empty = [&] { return taken_ == 0; };
  std::unique_lock lock(mutex_);
  is_draining_ = true;
  emptied_.wait_for(lock, patience, is_empty);
  is_over_ = true;
  emptied_.wait_for(lock, kTimeToSaySo, is_empty);
}

}  // namespace impasto::server
