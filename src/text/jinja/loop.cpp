#include "text/jinja/loop.hpp"

namespace impasto::jinja {

const Value* Loop::advance() { return item(begun_++); }

void Loop::finish() {
  all_ = {};
  last_changed_ = {};
  condition_ = nullptr;
}

std::optional<Value> Loop::attribute(const Value& name) {
  require_running();
  const std::string_view text = name.text();
  if (text == "index") return Value::count(begun_);
  if (text == "index0") return Value::count(begun_ - 1);
  if (text == "first") return Value::boolean(begun_ == 1);
  if (text == "last") return Value::boolean(item(begun_) == nullptr);
  if (text == "length") return Value::count(length());
  if (text == "revindex") return Value::count(length() + 1 - begun_);
  if (text == "revindex0") return Value::count(length() - begun_);
  if (text == "depth") return Value::integer(1);
  if (text == "depth0") return Value::integer(0);
  if (text == "previtem" && begun_ > 1) return *item(begun_ - 2);
  if (text == "nextitem" && item(begun_) != nullptr) return *item(begun_);
  if (text != "cycle" && text != "changed") return std::nullopt;
  return Value::function([this, alive = shared_from_this(), cycles = text == "cycle"](const Arguments& arguments) {
    return cycles ? cycle(arguments) : changed(arguments);
  });
}

const Value* Loop::item(size_t index) {
  const Items& all = all_.items();
  if (!condition_) return index < all.size() ? &all[index] : nullptr;
  while (passed_.size() <= index && tested_ < all.size()) {
    const Value& candidate = all[tested_++];
    if (!condition_(candidate)) continue;
    held_passed_.grow(sizeof(void*));
    passed_.push_back(&candidate);
  }
  return index < passed_.size() ? passed_[index] : nullptr;
}

size_t Loop::length() {
  item(all_.length());
  return condition_ ? passed_.size() : all_.length();
}

Value Loop::cycle(const Arguments& arguments) const {
  if (arguments.positional.empty()) refuse("loop.cycle() needs values to cycle through");
  return arguments.positional[(begun_ - 1) % arguments.positional.size()];
}

Value Loop::changed(const Arguments& arguments) {
  require_running();
  const Value now = Value::sequence(arguments.positional);
  return Value::boolean(!equal(std::exchange(last_changed_, now), now));
}

void Loop::require_running() const {
  if (all_.is(Kind::undefined)) refuse_unsupported("reading 'loop' after its loop has ended");
}

}  // namespace impasto::jinja
