#include "text/jinja/limits.hpp"

namespace impasto::jinja {
namespace {

thread_local Budget* current_budget = nullptr;  // null while a template's constants are being made

[[noreturn]] void refuse_long_text() { refuse("text grows past the limit of {}", format_bytes(kMostTextBytes)); }

}  // namespace

void refuse_unsupported(std::string_view what) { fail(ErrorKind::unsupported, "{} is not supported", what); }

Budget::Budget() { current_budget = this; }

Budget::~Budget() { current_budget = nullptr; }

void spend(size_t steps) {
  if (current_budget == nullptr) return;
  current_budget->steps += steps;
  if (current_budget->steps > kMostSteps) refuse("rendering takes more than the limit of {} steps", kMostSteps);
}

void spend_on_bytes(size_t bytes) {
  constexpr size_t kBytesPerStep = 32;
  spend(1 + bytes / kBytesPerStep);
}

HeldMemory::HeldMemory(size_t bytes) : budget_(current_budget) { grow(bytes); }

HeldMemory::~HeldMemory() {
  if (budget_ != nullptr) budget_->held_bytes -= bytes_;
}

void HeldMemory::grow(size_t bytes) {
  if (budget_ == nullptr) return;
  spend_on_bytes(bytes);
  if (budget_->held_bytes + bytes > kMostHeldBytes) {
    refuse("values take more memory than the limit of {}", format_bytes(kMostHeldBytes));
  }
  budget_->held_bytes += bytes;
  bytes_ += bytes;
}

Descent::Descent() {
  spend(1);
  if (current_budget->recursion == kMostRecursion) {
    refuse("recursion goes deeper than the limit of {} levels", kMostRecursion);
  }
  ++current_budget->recursion;
}

Descent::~Descent() { --current_budget->recursion; }

Buffer& Buffer::operator+=(std::string_view text) {
  if (text_.size() + text.size() > kMostTextBytes) refuse_long_text();
  held_.grow(text.size());
  text_ += text;
  return *this;
}

void Buffer::repeat(std::string_view text, size_t count) {
  if (text.empty()) return;
  if (count > (kMostTextBytes - text_.size()) / text.size()) refuse_long_text();
  held_.grow(count * text.size());
  spend(count / 4);
  for (size_t i = 0; i < count; ++i) text_ += text;
}

}  // namespace impasto::jinja
