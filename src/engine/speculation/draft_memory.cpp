#include "engine/speculation/draft_memory.hpp"

#include <algorithm>
#include <numeric>

namespace impasto {

int DraftMemory::entry_of(int position) const {
  return static_cast<int>(std::ranges::lower_bound(positions_, position) - positions_.begin());
}

void DraftMemory::follow(std::span<const Token> history) {
  const std::span<const Token> news = history.subspan(settled_);
  const auto right = std::ranges::mismatch(std::span(text_).subspan(settled_), news).in2 - news.begin();
  forget_from(static_cast<int>(settled_ + right));
  text_.resize(settled_);
  text_.insert(text_.end(), news.begin(), news.end());
  settled_ = text_.size();
}

void DraftMemory::add(int first, int end) {
  cache_.reserve(length() + end - first);
  positions_.resize(positions_.size() + end - first);
  const std::span<int> added = std::span(positions_).last(end - first);
  std::iota(added.begin(), added.end(), first);
  cache_.keep(added, Blocks::causal());
}

void DraftMemory::forget_from(int position) {
  positions_.resize(entry_of(position));
  cache_.truncate(static_cast<int>(positions_.size()));
}

int DraftMemory::count_shared(const DraftMemory& other, int end, int lookahead) const {
  if (&other == this || !scope_.is_shared_with(other.scope_)) return 0;
  const auto alike = static_cast<int>(std::ranges::mismatch(text_, other.text_).in1 - text_.begin());
  const int most = other.entry_of(std::min(end, alike - lookahead));
  return other.cache_.reusable(0, other.positions_, Blocks::causal(), most);
}

void DraftMemory::share(const DraftMemory& other, int entries) {
  cache_.share(other.cache_);
  cache_.truncate(entries);
  positions_.assign(other.positions_.begin(), other.positions_.begin() + entries);
}

}  // namespace impasto
