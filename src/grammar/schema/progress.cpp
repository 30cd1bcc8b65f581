#include "grammar/schema/progress.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace impasto::grammar {
namespace {

int32_t next_count(int32_t count, int32_t least, int32_t most) {
  return most == kUnbounded && count >= std::max(least, 1) ? count : count + 1;
}

/// With its quotes, its colon and a comma.
Cost member_cost(const ObjectPlan& plan, const Slot& slot, const Choice& choice, ValueCosts costs) {
  return plus(slot.key_cost + (slot.is_bare ? 1 : 3), plan.is_set ? 0 : plus(1, costs[choice.value]));
}

}  // namespace

std::span<const Choice> ArrayProgress::choices(const ArrayPlan& plan) const {
  if (count >= plan.most) return {};
  return plan.positions[std::min<size_t>(count, plan.positions.size() - 1)];
}

ArrayProgress ArrayProgress::after(const ArrayPlan& plan, const Choice& choice) const {
  const auto rest_index = static_cast<int32_t>(plan.positions.size()) - 1;
  return {next_count(count, std::max(plan.least, rest_index), plan.most), needs & ~choice.meets};
}

// Item by item, keeps the cheapest way to each set of open needs. Past the last position and one item for each need,
// only plain items can be of use.
Cost ArrayProgress::remaining(const ArrayPlan& plan, ValueCosts costs, Budget& budget) const {
  if (plan.least > plan.most) return kNever;
  const auto rest_index = static_cast<int32_t>(plan.positions.size()) - 1;
  const int32_t last = std::max(count, rest_index) + std::popcount(static_cast<uint32_t>(needs));
  std::vector<Cost> spent(needs + 1, kNever);
  spent[needs] = 0;
  Cost best = kNever;
  for (int32_t index = count; index < last; ++index) {
    if (index >= plan.least && spent[0] < kNever) best = std::min(best, spent[0]);
    if (best == 0) return 0;
    std::vector<Cost> next(spent.size(), kNever);
    for (const Choice& choice : ArrayProgress{index}.choices(plan)) {
      budget.spend(spent.size());
      for (Needs open = 0; open <= needs; ++open) {
        Cost& cheapest = next[open & ~choice.meets];
        cheapest = std::min(cheapest, plus(spent[open], costs[choice.value] + 1));
      }
    }
    spent = std::move(next);
  }
  const Cost filler = plus(costs[plan.positions.back().front().value], 1);
  return std::min(best, plus(spent[0], times(filler, std::max(plan.least - last, 0))));
}

std::vector<int32_t> ObjectProgress::next_slots(const ObjectPlan& plan) const {
  std::vector<int32_t> result;
  int32_t waiting_list = 0;  // the last list seen to have a required key still to come
  for (size_t i = 0; i < slots.size() && count < plan.most; ++i) {
    const Slot& slot = plan.slots[i];
    const bool must_wait = waiting_list != 0 && (slot.repeats || slot.list == waiting_list);
    if (must_wait || slots[i] != Status::open) continue;
    result.push_back(static_cast<int32_t>(i));
    if (slot.required && slot.list != 0) waiting_list = slot.list;
  }
  return result;
}

ObjectProgress ObjectProgress::after(const ObjectPlan& plan, int32_t slot, int32_t choice) const {
  const Slot& filled = plan.slots[slot];
  ObjectProgress next{next_count(count, plan.least, plan.most), needs & ~filled.choices[choice].meets, slots};
  next.slots[slot] = filled.repeats && choice == 0 ? Status::used : Status::closed;
  for (int32_t i = slot; filled.list != 0 && i >= 0 && plan.slots[i].list == filled.list; --i) {
    next.slots[i] = Status::closed;
  }
  if (next.count >= plan.least) std::ranges::replace(next.slots, Status::used, Status::open);
  return next;
}

// Any set of available slots can be written in the slots' order, so this only has to pick the cheapest set.
Cost ObjectProgress::remaining(const ObjectPlan& plan, ValueCosts costs, Budget& budget) const {
  budget.spend(1 + slots.size() / 8);
  if (needs != 0) return cost_of_first_need(plan, costs, budget);
  Cost total = 0;
  int32_t members = count;
  std::vector<Cost> optional;
  for (size_t i = 0; i < slots.size(); ++i) {
    const Slot& slot = plan.slots[i];
    if ((!slot.required && count >= plan.least) || slots[i] != Status::open) continue;
    const Cost cost = member_cost(plan, slot, slot.choices.front(), costs);
    if (slot.required) {
      total = plus(total, cost);
      ++members;
    } else {
      optional.push_back(cost);
    }
  }
  const int32_t lacking = std::max(plan.least - members, 0);
  if (members + lacking > plan.most || std::cmp_greater(lacking, optional.size())) return kNever;
  std::partial_sort(optional.begin(), optional.begin() + lacking, optional.end());
  for (int32_t i = 0; i < lacking; ++i) total = plus(total, optional[i]);
  return total;
}

Cost ObjectProgress::cost_of_first_need(const ObjectPlan& plan, ValueCosts costs, Budget& budget) const {
  const Needs first_need = needs & -needs;
  Cost best = kNever;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i] != Status::open) continue;
    for (const Choice& choice : plan.slots[i].choices) {
      budget.spend(1);
      const Cost cost = member_cost(plan, plan.slots[i], choice, costs);
      if ((choice.meets & first_need) == 0 || cost >= best) continue;
      ObjectProgress next{count + 1, needs & ~choice.meets, slots};
      next.slots[i] = Status::closed;
      best = std::min(best, plus(cost, next.remaining(plan, costs, budget)));
    }
  }
  return best;
}

}  // namespace impasto::grammar
