#pragma once

#include <list>
#include <memory>
#include <optional>

#include "cache/prefix_tree.hpp"
#include "engine/prefix/ledger.hpp"

namespace impasto {

/// One engine's pages in memory, for each PrefixCache that it has served. For the thread that runs the model.
class PrefixShelves {
 public:
  PrefixShelves() = default;
  PrefixShelves(const PrefixShelves&) = delete;
  PrefixShelves& operator=(const PrefixShelves&) = delete;
  ~PrefixShelves() { clear(); }

  void offer(const PrefixLedger& ledger, const Digest& scope, Offers& offers) const;
  /// Then evicts what exceeds the limit.
  void insert(const std::shared_ptr<PrefixLedger>& ledger, const Digest& scope, const SequenceCache& cache, int length,
              size_t limit);

  /// Lets go of the oldest page of the fullest shelf. Returns whether there was one.
  bool evict();
  /// Empties the shelves of the caches that have been cleared or destroyed. Returns whether there were any.
  bool sweep();
  void clear() { shelves_.clear(); }

  /// Of the pages that no sequence held when the shelves last changed, or when recount was last called.
  size_t spare_bytes();
  void recount() { spare_bytes_.reset(); }

 private:
  struct Shelf {
    explicit Shelf(std::shared_ptr<PrefixLedger> owner) : ledger(std::move(owner)), era(ledger->era()) {}
    Shelf(const Shelf&) = delete;
    Shelf& operator=(const Shelf&) = delete;
    ~Shelf();

    void evict();
    /// Brings the ledger's figures up to date.
    void report();

    std::shared_ptr<PrefixLedger> ledger;
    uint64_t era;
    PrefixTree tree;
    size_t reported_pages = 0;
    size_t reported_bytes = 0;
  };

  std::list<Shelf> shelves_;
  std::optional<size_t> spare_bytes_;
};

}  // namespace impasto
