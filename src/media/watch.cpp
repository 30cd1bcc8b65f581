#include "media/watch.hpp"

#include <utility>

namespace impasto {
namespace {

thread_local DecodingWatch* innermost = nullptr;

}  // namespace

DecodingWatch::DecodingWatch(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost, this)) {}

DecodingWatch::~DecodingWatch() { innermost = outer_; }

void DecodingWatch::poll() {
  constexpr double kSecondsBetween = 0.02;
  if (innermost == nullptr || innermost->since_check_.seconds() < kSecondsBetween) return;
  innermost->since_check_ = {};
  innermost->check_();
}

}  // namespace impasto
