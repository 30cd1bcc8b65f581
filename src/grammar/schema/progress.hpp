#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "grammar/schema/plan.hpp"

namespace impasto::grammar {

/// The bytes of the shortest text for each value of a plan.
using ValueCosts = std::span<const Cost>;

/// How far an array has got.
struct ArrayProgress {
  int32_t count = 0;  ///< Stops rising once the plan treats all later items alike.
  Needs needs = 0;

  /// The ways to write the next item; none if the array is full.
  std::span<const Choice> choices(const ArrayPlan& plan) const;
  ArrayProgress after(const ArrayPlan& plan, const Choice& choice) const;

  /// The fewest bytes of the items still needed, with a comma for each.
  Cost remaining(const ArrayPlan& plan, ValueCosts costs, Budget& budget) const;
};

/// How far an object has got.
///
/// Undeclared keys are not remembered, so one may be written twice. That cannot make a document invalid: a class of
/// them counts only once towards minProperties, and is closed by a key whose value meets a need.
struct ObjectProgress {
  enum class Status : uint8_t {
    open,
    used,  ///< Opens again once there are enough members.
    closed,
  };

  int32_t count = 0;
  Needs needs = 0;
  std::vector<Status> slots;

  static ObjectProgress start(const ObjectPlan& plan) {
    return {0, plan.needs, std::vector(plan.slots.size(), Status::open)};
  }

  /// The slots that the next key may fill.
  std::vector<int32_t> next_slots(const ObjectPlan& plan) const;
  ObjectProgress after(const ObjectPlan& plan, int32_t slot, int32_t choice) const;

  /// The fewest bytes of the members still needed, with a comma for each.
  Cost remaining(const ObjectPlan& plan, ValueCosts costs, Budget& budget) const;

 private:
  Cost cost_of_first_need(const ObjectPlan& plan, ValueCosts costs, Budget& budget) const;
};

/// Whether a choice is the plain one, or meets a need that the plain one leaves open.
inline bool is_useful(std::span<const Choice> choices, size_t index, Needs needs) {
  return index == 0 || (choices[index].meets & ~choices.front().meets & needs) != 0;
}

}  // namespace impasto::grammar
