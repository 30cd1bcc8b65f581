#include "grammar/automaton/char_set.hpp"

#include <algorithm>
#include <utility>

namespace impasto::grammar {

CharSet::CharSet(std::vector<CharRange> ranges) {
  std::ranges::sort(ranges, {}, &CharRange::first);
  const auto append = [&](char32_t first, char32_t last) {
    if (first > last) return;
    if (!ranges_.empty() && first <= ranges_.back().last + 1) {
      ranges_.back().last = std::max(ranges_.back().last, last);
    } else {
      ranges_.push_back({first, last});
    }
  };
  for (const auto [first, last] : ranges) append(first, std::min(last, U'\xD7FF'));
  for (const auto [first, last] : ranges) append(std::max(first, U'\xE000'), std::min(last, kLastChar));
}

bool CharSet::contains(char32_t c) const {
  const auto range = std::ranges::lower_bound(ranges_, c, {}, &CharRange::last);
  return range != ranges_.end() && range->first <= c;
}

CharSet CharSet::operator~() const {
  std::vector<CharRange> gaps;
  char32_t next = 0;
  for (const auto [first, last] : ranges_) {
    if (first > next) gaps.push_back({next, first - 1});
    next = last + 1;
  }
  gaps.push_back({next, kLastChar});
  return CharSet(std::move(gaps));
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<CharRange> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(both));
}

}  // namespace impasto::grammar
