#include "engine/prefix/shelves.hpp"

#include <algorithm>
#include <utility>

namespace impasto {

using Statistics = PrefixCacheStatistics;

PrefixShelves::Shelf::~Shelf() {
  tree.clear();
  report();
}

void PrefixShelves::Shelf::evict() {
  tree.evict();
  ledger->count(&Statistics::evictions);
}

void PrefixShelves::Shelf::report() {
  const auto change = [](size_t& reported, size_t now) {
    return static_cast<int64_t>(now) - static_cast<int64_t>(std::exchange(reported, now));
  };
  ledger->count(&Statistics::pool_used, change(reported_pages, tree.pages()));
  ledger->count(&Statistics::bytes, change(reported_bytes, tree.bytes()));
}

void PrefixShelves::offer(const PrefixLedger& ledger, const Digest& scope, Offers& offers) const {
  for (const Shelf& shelf : shelves_) {
    if (shelf.ledger.get() == &ledger) shelf.tree.offer(scope, offers);
  }
}

void PrefixShelves::insert(const std::shared_ptr<PrefixLedger>& ledger, const Digest& scope, const SequenceCache& cache,
                           int length, size_t limit) {
  const auto known = std::ranges::find(shelves_, ledger, &Shelf::ledger);
  Shelf& shelf = known == shelves_.end() ? shelves_.emplace_back(ledger) : *known;
  ledger->count(&Statistics::stores, static_cast<int64_t>(shelf.tree.insert(scope, cache, length)));
  while (shelf.tree.bytes() > limit) shelf.evict();
  shelf.report();
  recount();
}

bool PrefixShelves::evict() {
  const auto fullest = std::ranges::max_element(shelves_, {}, [](const Shelf& shelf) { return shelf.tree.bytes(); });
  if (fullest == shelves_.end() || fullest->tree.pages() == 0) return false;
  fullest->evict();
  fullest->report();
  recount();
  return true;
}

bool PrefixShelves::sweep() {
  if (shelves_.remove_if([](const Shelf& shelf) { return shelf.era != shelf.ledger->era(); }) == 0) return false;
  recount();
  return true;
}

size_t PrefixShelves::spare_bytes() {
  if (shelves_.empty()) return 0;
  if (spare_bytes_) return *spare_bytes_;
  size_t bytes = 0;
  for (const Shelf& shelf : shelves_) bytes += shelf.tree.spare_bytes();
  return spare_bytes_.emplace(bytes);
}

}  // namespace impasto
