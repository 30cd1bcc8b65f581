#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "text/jinja/value.hpp"

namespace impasto::jinja {

/// The `loop` variable. It tests an item against the loop's `if` as late as Jinja does, because the body may change
/// what the condition reads.
class Loop final : public Object {
 public:
  using Condition = std::function<bool(const Value&)>;

  /// `all` has items(). `condition` may be empty.
  Loop(Value all, Condition condition) : all_(std::move(all)), condition_(std::move(condition)) {}

  /// Moves on to the next item, if there is one.
  const Value* advance();

  /// Lets go of everything, for a loop that lives on in a namespace.
  void finish();

  std::string_view type_name() const override { return "loop"; }
  std::optional<Value> attribute(const Value& name) override;

 private:
  /// The item at this place among those that pass the condition.
  const Value* item(size_t index);
  size_t length();
  Value cycle(const Arguments& arguments) const;
  Value changed(const Arguments& arguments);
  void require_running() const;

  Value all_;
  Condition condition_;
  std::vector<const Value*> passed_;
  HeldMemory held_passed_{0};
  size_t tested_ = 0;
  size_t begun_ = 0;
  Value last_changed_;
};

}  // namespace impasto::jinja
