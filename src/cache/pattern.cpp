#include "cache/pattern.hpp"

#include <algorithm>

namespace impasto {

const Inset& Pattern::inset_at(int position) const {
  static constexpr Inset kText;
  const auto inset = std::ranges::upper_bound(insets_, position, {}, &Inset::end);
  return inset != insets_.end() && inset->first <= position ? *inset : kText;
}

int Pattern::first_seen(int position, int window, int start) const {
  const int first = std::max(0, std::max(start, blocks_.start_of(position)) - (window - 1));
  const Inset& inset = inset_at(position);
  return inset.sight == Sight::whole ? std::min(first, inset.first) : first;
}

int Pattern::end_seen(int position, bool has_window) const {
  const Inset& inset = inset_at(position);
  const bool sees_inset = inset.sight == Sight::whole || (inset.sight == Sight::within_window && has_window);
  return std::max(blocks_.end_of(position), sees_inset ? inset.end : 0);
}

Entry Pattern::entry(int position, Token token, int end) const {
  return {token, std::min(end_seen(position, true), end), inset_at(position).content};
}

int Pattern::cut_before(int position) const {
  while (true) {
    const Inset& inset = inset_at(position);
    const int start = std::min(blocks_.start_of(position), inset.sight == Sight::causal ? position : inset.first);
    if (start == position) return position;
    position = start;
  }
}

int Pattern::cut_after(int position) const {
  while (position > 0 && end_seen(position - 1, true) > position) position = end_seen(position - 1, true);
  return position;
}

}  // namespace impasto
